// Computes the results of the files in tests/data/stored/v1. The release that wrote them ran this code to
// record expected.json. It sets every option that matters, so that new defaults change nothing.
#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "base/json_value.h"
#include "runtime/access.h"
#include "runtime/scheduler.h"
#include "support/models.h"

namespace kinglet::testing::stored {

inline std::filesystem::path path_of(const std::string& name) { return data_path("stored/v1/" + name); }

inline Model open_stored(const std::string& name, ModelOptions options = {}) {
  options.kernels = "reference";
  options.threads = 1;
  return unwrap(Model::open(path_of(name + ".kinglet"), options));
}

inline std::vector<Token> some_tokens(int count) {
  std::vector<Token> tokens(count);
  for (int index = 0; index < count; ++index) tokens[index] = (index * 37 + 11) % 300;
  return tokens;
}

inline SessionOptions session_options(std::shared_ptr<const CachePolicy> policy = CachePolicy::tiered(),
                                      int context = 640) {
  SessionOptions options;
  options.context = context;
  options.cache_policy = std::move(policy);
  options.draft.lookup = false;
  return options;
}

inline ChatOptions chat_options(const std::string& file) {
  ChatOptions options;
  options.session = session_options(CachePolicy::tiered(), file == "compressed.chat" ? 128 : 640);
  if (file == "mid-call.chat")
    options.tools = {{"count", "Counts.",
                      R"({"properties": {"bird": {"enum": ["wren", "goldcrest"]}}, "required": ["bird"]})"}};
  return options;
}

inline ReplyOptions greedy(int max_tokens) {
  ReplyOptions options;
  options.temperature = 0.0F;
  options.repetition_penalty = 1.0F;
  options.max_tokens = max_tokens;
  return options;
}

inline Json reply_result(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  drain(reply);
  unwrap(reply.status());
  return {{"tokens", std::vector<Token>(reply.tokens().begin(), reply.tokens().end())},
          {"finish_reason", static_cast<int>(reply.finish_reason())}};
}

inline Json messages_result(const Chat& chat) {
  Json messages = Json::array();
  for (const Message& message : chat.messages()) {
    Json calls = Json::array();
    for (const ToolCall& call : message.tool_calls) calls.push_back(Json::array({call.name, call.arguments}));
    messages.push_back(Json::array({message.role, message.content, message.thinking, calls}));
  }
  return messages;
}

// Every 31st logit, and the last, which belongs to a vocabulary pack if there is one.
inline Json some_logits(std::span<const float> logits) {
  Json some = Json::array();
  for (std::size_t index = 0; index < logits.size(); index += 31) some.push_back(logits[index]);
  if (!logits.empty()) some.push_back(logits.back());
  return some;
}

inline Json model_result(const std::string& file) {
  const Model model = open_stored(std::filesystem::path(file).stem());
  unwrap(model.verify());
  const ModelInfo& info = model.info();
  const std::vector<Message> question = {{"user", "Où est le roitelet ?"}};
  return {{"architecture", info.architecture},
          {"checkpoint", info.checkpoint},
          {"bits", info.bits},
          {"parameters", info.parameters},
          {"ids", unwrap(model.tokenize(question[0].content))},
          {"prompt_tokens", unwrap(unwrap(Chat::create(model)).count_tokens(question))},
          {"logits",
           some_logits(logits_after(model, some_tokens(40), session_options(CachePolicy::full(), 64)))}};
}

inline Json chat_result(const std::string& file) {
  Chat chat = unwrap(Chat::create(open_stored("tiny-4"), chat_options(file)));
  const Restored restored = unwrap(chat.restore(path_of(file)));
  Json result = {{"rebuilt", restored.rebuilt},
                 {"has_reply", restored.has_reply},
                 {"compressed", chat.cache_status().compressed},
                 {"merged", chat.cache_status().merged}};
  result["reply"] = reply_result(restored.has_reply ? chat.resume() : chat.send("And then?", greedy(8)));
  result["messages"] = messages_result(chat);
  return result;
}

inline SessionOptions stored_session_options(const std::string& model) {
  return session_options(model == "qwen2-f32" ? CachePolicy::full() : CachePolicy::tiered(), 128);
}

inline Json session_result(const std::string& file) {
  const std::string model = std::filesystem::path(file).stem();
  Session session = unwrap(Session::create(open_stored(model), stored_session_options(model)));
  Json result = {{"rebuilt", unwrap(session.restore(path_of(file))).rebuilt}};
  result["has_its_tokens"] = std::ranges::equal(session.tokens(), some_tokens(50));
  result["logits"] = some_logits(session.logits());
  unwrap(session.feed(some_tokens(3)));
  result["next_logits"] = some_logits(session.logits());
  return result;
}

inline Json adapter_result(const std::string& file) {
  const Model model = open_stored("tiny-4");
  SessionOptions options = session_options(CachePolicy::full(), 64);
  options.adapters = {{unwrap(Adapter::open(model, path_of(file))), 1}};
  return some_logits(logits_after(model, some_tokens(20), options));
}

inline std::string training_text() {
  std::string text;
  for (int line = 0; line < 24; ++line) text += fmt::format("dryw {} gwrych ծիտ թփում.\n", line % 5);
  return text;
}

inline Json vocabulary_result(const std::string& file) {
  ModelOptions options;
  options.vocabulary = path_of(file);
  const Model model = open_stored("tiny-4", options);
  const std::vector<Token> ids = unwrap(model.tokenize("dryw 3 gwrych ծիտ թփում."));
  return {{"vocabulary", model.info().vocabulary},
          {"ids", ids},
          {"logits", some_logits(logits_after(model, ids, session_options(CachePolicy::full(), 64)))}};
}

inline Json reward_result(const std::string& file) {
  const RewardModel reward = unwrap(RewardModel::open(open_stored("tiny-4"), path_of(file)));
  const std::vector<Message> question = {{"user", "Bird 40?"}};
  const std::vector<std::string> replies = {"a wren wren", "a crow crow", "none"};
  return unwrap(reward.score(question, replies));
}

// The run that `name`.checkpoint comes from.
inline Trainer trainer_for(const std::string& name) {
  const Model model = open_stored("tiny-4");
  if (name == "tokens") {
    VocabularyOptions options;
    options.tokens = 8;
    options.start = VocabularyStart::kMean;
    options.steps = 6;
    options.learning_rate = 0.01F;
    options.seed = 1;
    return unwrap(Trainer::for_vocabulary(model, std::vector{training_text()}, options));
  }
  if (name == "head" || name == "tuned") {
    std::vector<Preference> pairs(30);
    for (std::size_t index = 0; index < pairs.size(); ++index)
      pairs[index] = {
          {{"user", fmt::format("Bird {}?", index)}}, fmt::format("{} wren wren", index % 7), "a crow crow"};
    RewardOptions options;
    options.layers = 1;
    options.rank = name == "head" ? 0 : 2;
    options.placement = "attention";
    options.batch_tokens = 128;
    options.steps = 6;
    options.learning_rate = 0.01F;
    options.seed = 1;
    return unwrap(Trainer::for_reward(model, pairs, options));
  }
  TrainingData data;
  data.texts = {training_text()};
  for (int index = 0; index < 4; ++index)
    data.chats.push_back({{"user", fmt::format("Bird {}?", index)}, {"assistant", "A wren."}});
  TrainerOptions options;
  options.rank = 2;
  options.placement = "all";
  options.virtual_tokens = name == "prompt" ? 4 : 0;
  options.batch_tokens = 64;
  options.steps = 6;
  options.learning_rate = 0.01F;
  options.seed = 1;
  return unwrap(Trainer::create(model, data, options));
}

inline Json checkpoint_result(const std::string& file) {
  Trainer trainer = trainer_for(std::filesystem::path(file).stem());
  unwrap(trainer.restore(path_of(file)));
  Json result = {{"restored_steps", trainer.status().steps}, {"restored_tokens", trainer.status().tokens}};
  while (!trainer.status().finished) result["losses"].push_back(unwrap(trainer.step()).loss);
  const TempFolder folder;
  const TrainedFile trained = unwrap(trainer.write(folder / "trained"));
  result["held_out"] = Json::array({trained.held_out_before, trained.held_out_after});
  return result;
}

// The stored draft is not confident enough for a reply to use it, so its tokens are requested directly.
inline Json draft_result(const std::string& file) {
  const Model model = open_stored("qwen3-6");
  SessionOptions options = session_options();
  options.draft.shared = unwrap(SharedDraft::open(model, path_of(file)));
  runtime::Sequence sequence(runtime::Access::engine(model), options);
  Json drafts = Json::array();
  for (const Token token : some_tokens(12)) {
    sequence.queue({&token, 1});
    if (sequence.cache().can_draft()) {
      runtime::Scheduler::step(sequence, {}, [&](runtime::Verification& verification) {
        const auto [draft_token, confidence] = *verification.draft(sequence, {}).begin();
        drafts.push_back(Json::array({draft_token, std::log(confidence)}));
        return false;
      });
    }
    runtime::Scheduler::run(sequence);
  }
  return drafts;
}

// The function that computes a file's result, by the file's extension.
inline const std::map<std::string, Json (*)(const std::string& file)> kResults = {
    {".kinglet", model_result},         {".chat", chat_result},
    {".session", session_result},       {".adapter", adapter_result},
    {".vocabulary", vocabulary_result}, {".reward", reward_result},
    {".checkpoint", checkpoint_result}, {".draft", draft_result}};

}  // namespace kinglet::testing::stored
