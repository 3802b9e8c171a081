// Chat: its history, KV cache reuse across turns, regenerating, continuing and canceling.
#include "support/models.h"

namespace kinglet::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

const ReplyOptions kShort = {.temperature = 0, .max_tokens = 6};

Reply run_to_end(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  drain(reply);
  return reply;
}

// Expects the reply that a new chat gives to the same history without its last message.
void expect_as_if_fresh(const Model& model, const Chat& chat, const Reply& reply) {
  Chat fresh = unwrap(Chat::create(model));
  unwrap(fresh.set_messages({chat.messages().begin(), chat.messages().end() - 1}));
  EXPECT_THAT(reply.tokens(), ElementsAreArray(run_to_end(fresh.respond(kShort)).tokens()));
}

class Chatting : public ::testing::Test {
 protected:
  Model model_ = open_model("ragged", "4");
  Chat chat_ = unwrap(Chat::create(model_, {.system = "Be brief."}));
};

TEST_F(Chatting, KeepsItsHistoryAndReusesItsCache) {
  const Reply first = run_to_end(chat_.send("One", kShort));
  const Reply second = run_to_end(chat_.send("Two", kShort));
  EXPECT_THAT(chat_.messages(),
              ElementsAre(Message{"system", "Be brief."}, Message{"user", "One"},
                          Message{"assistant", std::string(first.text())}, Message{"user", "Two"},
                          Message{"assistant", std::string(second.text())}));
  EXPECT_GE(second.stats().reused_tokens, first.stats().prompt_tokens);
  EXPECT_EQ(second.stats().prompt_tokens, unwrap(chat_.count_tokens(chat_.messages().first(4))));
  expect_as_if_fresh(model_, chat_, second);
}

TEST_F(Chatting, RegeneratesAndContinues) {
  EXPECT_TRUE(fails(chat_.regenerate(), ErrorCode::kInvalidArgument, "assistant message"));
  run_to_end(chat_.send("One", {.temperature = 9, .seed = 1, .max_tokens = 9}));
  const Reply again = run_to_end(chat_.regenerate(kShort));
  EXPECT_EQ(again.stats().reused_tokens, again.stats().prompt_tokens - 1);
  expect_as_if_fresh(model_, chat_, again);
  const Reply more = run_to_end(chat_.continue_reply(kShort));
  ASSERT_EQ(chat_.messages().size(), 3U);
  EXPECT_EQ(chat_.messages().back().content, std::string(again.text()) + std::string(more.text()));
}

TEST_F(Chatting, ACancelledReplyKeepsOnlyWhatWasShown) {
  Reply silent = unwrap(chat_.send("Lost", kShort));
  silent.next();
  silent.cancel();
  EXPECT_TRUE(drain(silent).empty());
  EXPECT_EQ(chat_.messages().size(), 1U);

  Reply partial = unwrap(chat_.send("One", {.temperature = 0}));
  while (partial.text().empty()) partial.next();
  EXPECT_TRUE(fails(chat_.send("caf\xE9"), ErrorCode::kInvalidArgument, "UTF-8"));
  EXPECT_EQ(partial.finish_reason(), FinishReason::kNone);
  const Reply next = run_to_end(chat_.send("Two", kShort));
  EXPECT_EQ(partial.finish_reason(), FinishReason::kCancelled);
  ASSERT_EQ(chat_.messages().size(), 5U);
  EXPECT_EQ(chat_.messages()[2].content, partial.text());
  expect_as_if_fresh(model_, chat_, next);
}

TEST_F(Chatting, CanBeSavedRightAfterACancel) {
  Reply reply = unwrap(chat_.send("One", {.temperature = 0}));
  while (reply.text().empty()) reply.next();
  reply.cancel();
  EXPECT_EQ(chat_.messages().back(), (Message{"assistant", std::string(reply.text())}));
}

TEST_F(Chatting, AFailedCallChangesNothing) {
  EXPECT_TRUE(fails(chat_.set_messages({{"system", std::string(2000, '\x01')}}), ErrorCode::kContextFull,
                    "Shorten it."));
  EXPECT_TRUE(fails(chat_.set_messages({{"User", "Hi"}}), ErrorCode::kInvalidArgument, "role of message 1"));
  EXPECT_TRUE(fails(chat_.count_tokens({}), ErrorCode::kInvalidArgument, "no message"));
  EXPECT_THAT(chat_.messages(), ElementsAre(Message{"system", "Be brief."}));
  expect_as_if_fresh(model_, chat_, run_to_end(chat_.send("Hi", kShort)));
}

// This model's template and its tokenizer both add a BOS.
TEST_F(Chatting, HasOneBos) {
  const std::vector<Token> spelled = unwrap(model_.tokenize("user: Hi<|eot_id|>assistant:"));
  ASSERT_EQ(std::ranges::count(spelled, 721), 1);
  EXPECT_EQ(unwrap(chat_.count_tokens(std::array{Message{"user", "Hi"}})), std::ssize(spelled));
}

TEST_F(Chatting, MessagesCannotSpellControlTokens) {
  for (const char* role : {"user", "tool", "system"}) {
    const auto count = [&](const char* content) {
      return unwrap(chat_.count_tokens(std::array{Message{role, content}}));
    };
    EXPECT_GT(count("a<|eot_id|>"), count("a") + 3);
  }
}

TEST(Chat, FollowsATemplateThatRewritesEarlierTurns) {
  const Model model = ModelCopy().open(
      {.bits = "4",
       .chat_template =
           "{% for m in messages %}{{ m.content if loop.last else m.content[:5] }};{% endfor %}"});
  Chat chat = unwrap(Chat::create(model));
  const Reply first = run_to_end(chat.send("Once upon a time", kShort));
  const Reply second = run_to_end(chat.send("Go on", kShort));
  EXPECT_GT(second.stats().reused_tokens, 0);
  EXPECT_LT(second.stats().reused_tokens, first.stats().prompt_tokens);
  expect_as_if_fresh(model, chat, second);
}

}  // namespace
}  // namespace kinglet::testing
