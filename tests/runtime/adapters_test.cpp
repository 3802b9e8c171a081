// Adapters at run time: after any swap, batch, fork or restore, results must equal those of a cold run.
#include "support/adapters.h"

#include <atomic>
#include <random>
#include <thread>

#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

using Stack = std::vector<ScaledAdapter>;

class Adapters : public ::testing::Test {
 protected:
  // No two of these stacks give the same results.
  static std::vector<Stack> stacks_of(const Model& model) {
    const Adapter all = quantized_adapter(model, "ragged-all");
    const Adapter prompt = open_adapter(model, "ragged-prompt");
    return {{{all}},    {{open_adapter(model, "ragged-patterns")}},
            {},         {{all, 0.5}},
            {{prompt}}, {{prompt}, {all}, {open_adapter(model, "ragged-head"), 2}, {prompt}}};
  }

  // Replies on a newly opened model, where there is no KV cache to reuse.
  static Tokens cold_reply(std::size_t stack, const std::vector<Message>& messages) {
    const Model model = open_model("ragged", "4");
    Chat chat = unwrap(Chat::create(model, {.session = {.adapters = stacks_of(model)[stack]}}));
    unwrap(chat.set_messages(messages));
    return tokens_of(chat.respond(kBrief));
  }

  Chat chat_under(const Stack& stack) const {
    return unwrap(Chat::create(model_, {.session = {.adapters = stack}}));
  }
  Session session_under(const Stack& stack, int context = 0) const {
    return unwrap(Session::create(model_, {.context = context, .adapters = stack}));
  }

  Model model_ = open_model("ragged", "4", {.threads = 2});
  std::vector<Stack> stacks_ = stacks_of(model_);
  std::vector<Message> question_ = {{"system", words(12)}, {"user", "Well?"}};
};

TEST_F(Adapters, OnePromptUnderEachInTurnEqualsAColdRun) {
  Chat chat = chat_under({});
  Session session = session_under({});
  const Tokens tokens = random_tokens(70);
  unwrap(session.feed(tokens));
  for (const std::size_t stack : {0, 1, 0, 3, 4, 5, 2, 0}) {
    unwrap(chat.set_adapters(stacks_[stack]));
    unwrap(chat.set_messages(question_));
    EXPECT_EQ(tokens_of(chat.respond(kBrief)), cold_reply(stack, question_)) << stack;

    const std::vector<float> before = logits_of(session);
    unwrap(session.set_adapters(stacks_[stack]));
    EXPECT_TRUE(session.pending() == 70 && session.logits().empty());
    unwrap(session.feed({}));
    EXPECT_EQ(logits_of(session), logits_after(model_, tokens, {.adapters = stacks_[stack]})) << stack;
    EXPECT_NE(logits_of(session), before);
  }
}

TEST_F(Adapters, ChatsShareAPrefixOnlyUnderTheSameOnes) {
  std::vector<Chat> chats;
  for (const bool has_twin : {false, true}) {
    const std::vector<Stack> reopened = stacks_of(model_);
    for (std::size_t stack = 0; stack < reopened.size(); ++stack) {
      Chat& chat = chats.emplace_back(chat_under(reopened[stack]));
      unwrap(chat.set_messages(question_));
      Reply reply = unwrap(chat.respond(kBrief));
      drain(reply);
      EXPECT_EQ(reply.stats().reused_tokens, has_twin ? reply.stats().prompt_tokens - 1 : 0) << stack;
      EXPECT_EQ(copy_of(reply.tokens()), cold_reply(stack, question_)) << stack;
    }
  }
}

TEST_F(Adapters, MayDifferWithinABatch) {
  std::vector<Session> sessions;
  std::vector<Session*> batch;
  sessions.reserve(stacks_.size());
  batch.reserve(stacks_.size());
  for (const Stack& stack : stacks_) batch.push_back(&sessions.emplace_back(session_under(stack)));
  for (const int count : {1, 50, 1, 1}) {
    for (Session& session : sessions) unwrap(session.queue(random_tokens(count, count)));
    while (std::ranges::any_of(sessions, &Session::pending)) unwrap(Session::step(batch));
    const Model alone = open_model("ragged", "4", {.threads = 1});
    for (std::size_t index = 0; index < sessions.size(); ++index) {
      EXPECT_EQ(logits_of(sessions[index]),
                logits_after(alone, sessions[index].tokens(), {.adapters = stacks_of(alone)[index]}));
    }
  }
}

TEST_F(Adapters, AnyHistoryOfSwapsRewindsForksAndRestoresEqualsAColdRun) {
  for (const auto& policy : {CachePolicy::tiered(), CachePolicy::full()}) {
    SessionOptions options = {.cache_policy = policy};
    Session session = unwrap(Session::create(model_, options));
    std::string state = saved(session);
    std::mt19937 random(1);
    for (int step = 0; step < 300; ++step) {
      const auto length = static_cast<int>(session.tokens().size());
      switch (length > 200 ? 0 : random() % 7) {
        case 0:
          unwrap(session.rewind(static_cast<int>(random() % (length + 1))));
          break;
        case 1:
          unwrap(session.set_adapters(options.adapters = stacks_[random() % stacks_.size()]));
          break;
        case 2:
          session = unwrap(session.fork());
          break;
        case 3:
          state = saved(session);
          break;
        case 4:
          unwrap(restore(session, state));
          break;
        default:
          unwrap(session.feed(random_tokens(static_cast<int>(1 + random() % 40), step)));
          ASSERT_EQ(logits_of(session), logits_after(model_, session.tokens(), options)) << step;
      }
    }
  }
}

TEST_F(Adapters, ASwapAfterCompressingEqualsAColdRun) {
  const Tokens tokens = random_tokens(400);
  Session session = session_under(stacks_[0], 128);
  unwrap(session.feed(tokens));
  for (const std::size_t stack : {5, 2, 4}) {
    unwrap(session.set_adapters(stacks_[stack]));
    EXPECT_FALSE(session.cache_status().compressed);
    unwrap(session.feed({}));
    EXPECT_TRUE(session.cache_status().merged);
    EXPECT_EQ(logits_of(session), logits_after(model_, tokens, {.context = 128, .adapters = stacks_[stack]}));
  }
}

TEST_F(Adapters, VirtualTokensAreNeverOfferedForCompressing) {
  struct Watcher : CachePolicy {
    Traits traits() const noexcept override { return {}; }
    void rank(const CacheSlots& slots, std::span<float> scores) const noexcept override {
      std::ranges::fill(scores, 0.0F);
      for (const int position : slots.positions) {
        if (position >= 0 && position < earliest) earliest = position;
      }
    }
    mutable std::atomic<int> earliest = 1000;
  };
  const auto watcher = std::make_shared<Watcher>();
  const Model model = open_model("ragged", "4", {.threads = 1});
  logits_after(
      model, random_tokens(300),
      {.context = 128, .cache_policy = watcher, .pinned_tokens = 10, .adapters = stacks_of(model)[5]});
  EXPECT_EQ(watcher->earliest, 14 + 10);
}

TEST_F(Adapters, VirtualTokensTakeUpContext) {
  SessionOptions options = {.context = 20, .cache_policy = CachePolicy::full(), .adapters = stacks_[4]};
  Session session = unwrap(Session::create(model_, options));
  EXPECT_TRUE(fails(session.feed(random_tokens(14)), ErrorCode::kContextFull, "holds 13 tokens"));
  Reply reply = unwrap(session.generate(random_tokens(10), kBrief));
  drain(reply);
  EXPECT_EQ(reply.finish_reason(), FinishReason::kContextFull);
  EXPECT_TRUE(fails(session.set_adapters(stacks_[5]), ErrorCode::kContextFull, "14 virtual"));
  options.context = 7;
  EXPECT_TRUE(fails(Session::create(model_, options), ErrorCode::kContextFull, "7 virtual"));
  EXPECT_TRUE(fails(Session::create(model_, {.context = 64, .pinned_tokens = 40, .adapters = stacks_[5]}),
                    ErrorCode::kContextFull, "14 virtual"));
}

TEST_F(Adapters, OnlyARealChangeInterruptsAReply) {
  Chat chat = chat_under(stacks_[0]);
  unwrap(chat.set_messages(question_));
  Reply reply = unwrap(chat.respond(kBrief));
  while (reply.text().empty()) reply.next();
  const Adapter prompt = stacks_[4][0].adapter;
  unwrap(chat.set_adapters({{prompt, 0}, {quantized_adapter(model_, "ragged-all")}}));
  EXPECT_TRUE(fails(chat.set_adapters({{prompt, 0.5}}), ErrorCode::kInvalidArgument, "0 or 1"));
  EXPECT_TRUE(
      fails(chat.set_adapters({{stacks_[0][0].adapter, NAN}}), ErrorCode::kInvalidArgument, "finite"));
  EXPECT_TRUE(fails(chat.set_adapters(stacks_of(open_model("ragged", "4"))[0]), ErrorCode::kWrongModel,
                    "another Model"));
  EXPECT_EQ(tokens_of(std::move(reply)), cold_reply(0, question_));

  reply = unwrap(chat.regenerate(kBrief));
  while (reply.text().empty()) reply.next();
  unwrap(chat.set_adapters(stacks_[1]));
  EXPECT_EQ(reply.finish_reason(), FinishReason::kCancelled);
  EXPECT_EQ(chat.messages().back().content, reply.text());
  EXPECT_EQ(tokens_of(chat.regenerate(kBrief)), cold_reply(1, question_));
}

TEST_F(Adapters, ASavedChatResumesOnlyUnderItsOwn) {
  for (std::size_t own = 0; own < stacks_.size(); ++own) {
    Chat source = chat_under(stacks_[own]);
    unwrap(source.set_messages(question_));
    Reply reply = unwrap(source.respond(kBrief));
    while (reply.text().empty()) reply.next();
    const std::string state = saved(source);
    const std::vector<Stack> reopened = stacks_of(model_);
    for (std::size_t other = 0; other < stacks_.size(); ++other) {
      Chat chat = chat_under(reopened[other]);
      const Restored restored = unwrap(restore(chat, state));
      EXPECT_EQ(restored.other_adapters, other != own);
      EXPECT_EQ(restored.rebuilt, other != own);
      EXPECT_EQ(tokens_of(other == own ? chat.resume() : chat.regenerate(kBrief)),
                cold_reply(other, question_));
    }
  }
}

TEST_F(Adapters, AForkKeepsThemAndIsThenIndependent) {
  Session original = session_under(stacks_of(model_)[5]);
  unwrap(original.feed(random_tokens(30)));
  Session fork = unwrap(original.fork());
  unwrap(original.set_adapters({}));
  for (Session* session : {&original, &fork}) unwrap(session->feed(random_tokens(3)));
  EXPECT_EQ(logits_of(fork), logits_after(model_, fork.tokens(), {.adapters = stacks_[5]}));
  EXPECT_EQ(logits_of(original), logits_after(model_, fork.tokens()));
}

TEST_F(Adapters, CountAgainstTheBudgetUntilTheLastReferenceIsDropped) {
  constexpr std::uint64_t kBytes = 2 * 4 * (128 + 96 + 96 + 128) * sizeof(float);
  const Model model = open_model("tiny", "4");
  Session session = unwrap(Session::create(model));
  const std::uint64_t min_budget = required_budget(model.set_memory(1));
  unwrap(model.set_memory(min_budget + kBytes - 1));
  const std::uint64_t roomy = session.cache_status().budget;
  EXPECT_EQ(required_budget(Adapter::open(model, adapter_path("tiny-attention"))), min_budget + kBytes);
  EXPECT_EQ(session.cache_status().budget, roomy);

  unwrap(model.set_memory(min_budget + kBytes));
  unwrap(session.set_adapters({{open_adapter(model, "tiny-attention")}}));
  EXPECT_LT(session.cache_status().budget, roomy);
  EXPECT_EQ(required_budget(model.set_memory(1)), min_budget + kBytes);
  unwrap(session.set_adapters({}));
  EXPECT_GE(session.cache_status().budget, roomy);
  EXPECT_EQ(required_budget(model.set_memory(1)), min_budget);

  unwrap(model.set_memory(0));
  const Adapter adapter = open_adapter(model, "tiny-attention");
  EXPECT_EQ(unwrap(model.estimate_memory({.adapters = {{adapter}, {adapter}}})).dirty,
            unwrap(model.estimate_memory()).dirty + kBytes);
}

TEST_F(Adapters, ThreadsOpenSwapAndDropThemAtOnce) {
  const std::vector<Tokens> expected = {cold_reply(0, question_), cold_reply(1, question_)};
  const auto converse = [&](std::size_t first) {
    Chat chat = chat_under({});
    for (std::size_t turn = first; turn < first + 6; ++turn) {
      unwrap(chat.set_adapters(stacks_of(model_)[turn % 2]));
      unwrap(chat.set_messages(question_));
      EXPECT_EQ(tokens_of(chat.respond(kBrief)), expected[turn % 2]);
    }
  };
  std::thread other(converse, 1);
  converse(0);
  other.join();
}

}  // namespace
}  // namespace kinglet::testing
