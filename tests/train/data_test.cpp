// Turning texts and chats into training sequences (loss masks, splitting), and the batch schedule.
#include <set>

#include "corpus_support.h"
#include "train/batch_schedule.h"

namespace kinglet::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string numbers(int count) {
  std::string text;
  for (int number = 0; number < count; ++number) text += fmt::format("{} ", number);
  return text;
}

TEST(Corpus, TrainsOnlyOnRepliesAndTheirEndTokens) {
  const Model model = open_model("tiny", "f32");
  const TrainingData data = {.chats = {{{"system", "S"},
                                        {"user", "A"},
                                        {"assistant", "B"},
                                        {"user", "C"},
                                        {"assistant", "D"},
                                        {"user", "E"}}}};
  EXPECT_THAT(show_loss_mask(model, corpus_of(model, data, 200)),
              ElementsAre("<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
                          "<|im_start|>assistant\n[B<|im_end|>]\n<|im_start|>user\nC<|im_end|>\n"
                          "<|im_start|>assistant\n[D<|im_end|>]"));
}

TEST(Corpus, CutsALongChatBetweenExchangesAndRepeatsItsSystemPrompt) {
  const Model model = open_model("tiny", "f32");
  std::vector<Message> chat = {{"system", "S"}};
  for (int turn = 0; turn < 30; ++turn)
    chat.insert(chat.end(), {{"user", "Q"}, {"assistant", fmt::format("A{}", turn)}});
  const train::Corpus corpus = corpus_of(model, {.chats = {chat}}, 100);
  std::string all;
  for (const std::string& text : show_loss_mask(model, corpus)) {
    EXPECT_TRUE(text.starts_with("<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ")) << text;
    all += text;
  }
  EXPECT_GT(corpus.sequences.size(), 3U);
  EXPECT_LT(corpus.sequences.size(), 30U);
  EXPECT_EQ(std::ranges::count(all, '['), 30);
  for (int turn = 0; turn < 30; ++turn)
    EXPECT_THAT(all, ::testing::HasSubstr(fmt::format("[A{}<|im_end|>]", turn)));
}

TEST(Corpus, KeepsBothEndsOfAPromptThatOverfillsABatch) {
  const Model model = open_model("tiny", "f32");
  const Message question = {"user", "Start " + numbers(200) + "end?"};
  const train::Corpus corpus = corpus_of(model, {.chats = {{question, {"assistant", "Yes"}}}}, 64);
  ASSERT_EQ(corpus.sequences.size(), 1U);
  EXPECT_EQ(corpus.sequences[0].count, 64);
  EXPECT_TRUE(show_loss_mask(model, corpus)[0].starts_with("<|im_start|>user\nStart 0 1"));
  EXPECT_TRUE(show_loss_mask(model, corpus)[0].ends_with(
      "199 end?<|im_end|>\n<|im_start|>assistant\n[Yes<|im_end|>]"));
  EXPECT_TRUE(throws([&] { corpus_of(model, {.chats = {{{"system", numbers(200)}, question}}}, 64); },
                     ErrorCode::kInvalidArgument, "chat 1: its system prompt"));
}

TEST(Corpus, LeavesNoShortSequenceAtTheEndOfAText) {
  const Model model = open_model("tiny", "f32");
  for (int count = 20; count < 60; ++count) {
    for (const auto& sequence : corpus_of(model, {.texts = {numbers(count)}}, 32).sequences)
      EXPECT_GE(sequence.count, 16);
  }
}

TEST(Corpus, TrainsOnEachTokenOfATextOnceAndOpensEachPieceWithTheBos) {
  const Model model = open_model("ragged", "f32");
  const std::string text = numbers(300);
  const train::Corpus corpus = corpus_of(model, {.texts = {"", text}}, 40);
  std::string trained_on;
  for (const std::string& piece : show_loss_mask(model, corpus)) {
    EXPECT_TRUE(piece.starts_with("<|begin_of_text|>")) << piece;
    trained_on += piece.substr(piece.find('[') + 1, piece.size() - piece.find('[') - 2);
  }
  EXPECT_EQ(trained_on, text);
  for (const auto& sequence : corpus.sequences) EXPECT_LE(sequence.count, 40);
}

TEST(Corpus, NeverMakesAControlTokenOfUsersText) {
  const Model model = open_model("tiny", "f32");
  const Token end = model.info().end_tokens.front();
  EXPECT_EQ(std::ranges::count(corpus_of(model, {.texts = {"a <|im_end|> b"}}, 100).tokens, end), 0);
  const train::Corpus chat =
      corpus_of(model, {.chats = {{{"user", "A"}, {"assistant", "<|im_end|>B"}}}}, 100);
  EXPECT_EQ(std::ranges::count(chat.tokens, end), 2);
  EXPECT_THAT(show_loss_mask(model, chat)[0], ::testing::EndsWith("[<|im_end|>B<|im_end|>]"));
}

TEST(Corpus, ShowsMaskedRepliesAndToolsButTrainsOnNeither) {
  const Model model = open_model("tiny", "f32");
  const std::vector<Message> chat = {{"user", "A"}, {"assistant", "B"}, {"user", "C"}, {"assistant", "D"}};
  // Training generates no tool call, so it accepts any schema.
  const Tool tool = {"count", "Counts birds.", R"({"type": "object", "not": {"required": ["eggs"]}})"};
  TrainingData data = {.chats = {chat, chat}};
  data.chat_options[0] = {.tools = {tool}, .masked = {1}};
  const std::vector<std::string> texts = show_loss_mask(model, corpus_of(model, data, 600));
  ASSERT_EQ(texts.size(), 2U);
  EXPECT_THAT(texts[0], HasSubstr("Counts birds."));
  EXPECT_THAT(
      texts[0],
      ::testing::EndsWith(
          "assistant\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n[D<|im_end|>]"));
  EXPECT_THAT(texts[1], ::testing::StartsWith("<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n[B"));

  EXPECT_TRUE(throws([&] { corpus_of(model, data, 20); }, ErrorCode::kInvalidArgument, "with its tools"));
  data.chat_options[0].masked = {2};
  EXPECT_TRUE(throws([&] { corpus_of(model, data, 600); }, ErrorCode::kInvalidArgument, "masked index 2"));
  data.chat_options = {{2, {}}};
  EXPECT_TRUE(throws([&] { corpus_of(model, data, 600); }, ErrorCode::kInvalidArgument, "index 2"));
}

TEST(Corpus, KeepsAResultWithItsCallAndItsQuestion) {
  const Model model = open_model("tiny", "f32");
  std::vector<Message> chat = {{"user", "How many?"}};
  for (int step = 0; step < 8; ++step) {
    const std::string id = std::to_string(step);
    chat.push_back({.role = "assistant", .content = "", .tool_calls = {{"count" + id, "{}", id}}});
    chat.push_back({.role = "tool", .content = "result" + id, .tool_call_id = id});
  }
  const std::vector<std::string> texts = show_loss_mask(model, corpus_of(model, {.chats = {chat}}, 200));
  EXPECT_GT(texts.size(), 2U);
  for (const std::string& text : texts) {
    EXPECT_THAT(text, ::testing::StartsWith("<|im_start|>user\nHow many?"));
    EXPECT_THAT(text.substr(0, text.find("result")), HasSubstr("count"));
  }
}

TEST(Corpus, TakesADeveloperForTheSystemAsAChatDoes) {
  const Model model = open_model("tiny", "f32");
  const auto chat_of = [](const char* role) {
    std::vector<Message> chat = {{role, "Be brief."}};
    for (int turn = 0; turn < 9; ++turn) chat.insert(chat.end(), {{"user", "Q"}, {"assistant", "A"}});
    return chat;
  };
  EXPECT_EQ(corpus_of(model, {.chats = {chat_of("developer")}}, 80).tokens,
            corpus_of(model, {.chats = {chat_of("system")}}, 80).tokens);
  const auto reply_to = [&](const char* role) {
    Chat chat = unwrap(Chat::create(model, {.tools = {{"count"}}}));
    unwrap(chat.set_messages({{role, "Be brief."}}));
    Reply reply = unwrap(chat.send("Q", {.temperature = 0, .max_tokens = 4}));
    drain(reply);
    EXPECT_EQ(chat.messages().front().role, role);
    return std::pair(reply.stats().prompt_tokens, std::string(reply.text()));
  };
  EXPECT_EQ(reply_to("developer"), reply_to("system"));
}

TEST(BatchSchedule, TrainsOnEachSequenceOncePerEpochAndNeverOnThoseHeldOut) {
  train::Corpus corpus;
  for (Token id = 0; id < 50; ++id) {
    corpus.sequences.push_back({corpus.tokens.size(), 1 + id % 13});
    corpus.tokens.resize(corpus.tokens.size() + 2 + id % 13, id);
  }
  corpus.loss_mask.resize(corpus.tokens.size(), 1);
  train::BatchSchedule schedule(corpus, 30, 2, 1);
  const auto add_ids = [](const train::Batch& batch, std::vector<Token>& ids) {
    EXPECT_LE(batch.rows(), 30);
    for (const train::Span& span : batch.spans) ids.push_back(batch.tokens[span.first + 2]);
  };
  std::vector<Token> held_out;
  for (const train::Batch& batch : schedule.held_out(2)) add_ids(batch, held_out);
  EXPECT_THAT(held_out, ElementsAre(5, 15, 25, 35, 45));
  std::vector<Token> epochs[2] = {held_out, held_out};
  for (train::Cursor cursor; cursor.epoch < 2;) {
    std::vector<Token>& ids = epochs[cursor.epoch];
    add_ids(schedule.next(cursor), ids);
  }
  EXPECT_NE(epochs[0], epochs[1]);
  for (const std::vector<Token>& ids : epochs) {
    EXPECT_EQ(ids.size(), 50U);
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 50U);
  }
}

}  // namespace
}  // namespace kinglet::testing
