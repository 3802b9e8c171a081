// How a chat's prompt renders tool results and the date.
#include "runtime/transcript.h"

#include <cstdlib>

#include "runtime/access.h"
#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

class ToolResults : public ::testing::Test {
 protected:
  static Message result(const char* text, const char* id) {
    return {.role = "tool", .content = text, .tool_call_id = id};
  }

  Result<std::string> prompt_with(std::initializer_list<Message> results) const {
    std::vector<Message> messages = {
        {"user", "Where is it wet?"},
        {"assistant",
         "",
         "",
         {{"weather", R"({"town": "Bergen"})", "a"}, {"weather", R"({"town": "Cairo"})", "b"}}}};
    messages.insert(messages.end(), results);
    return guarded([&] {
      const runtime::Transcript transcript(*runtime::Access::engine(model_), {{"weather"}});
      return unwrap(model_.detokenize(
          transcript.encode(0, messages, runtime::Transcript::Ending::kGenerationPrompt).ids));
    });
  }

  Model model_ = open_model("tiny", "8");
};

TEST_F(ToolResults, AreMatchedToTheirCallsById) {
  const std::string in_order = unwrap(prompt_with({result("Rain", ""), result("Sun", "")}));
  EXPECT_LT(in_order.find("Rain"), in_order.find("Sun"));
  EXPECT_EQ(unwrap(prompt_with({result("Sun", "b"), result("Rain", "a")})), in_order);
  EXPECT_EQ(unwrap(prompt_with({result("Sun", ""), result("Rain", "a")})), in_order);
}

TEST_F(ToolResults, ThatWouldAnswerAnotherCallAreRefused) {
  EXPECT_TRUE(fails(prompt_with({result("Rain", "a"), result("Sun", "c")}), ErrorCode::kInvalidArgument,
                    "tool_call_id \"c\""));
  EXPECT_TRUE(fails(prompt_with({result("Rain", "a"), result("Sun", "a")}), ErrorCode::kInvalidArgument,
                    "has a result already"));
  EXPECT_TRUE(fails(prompt_with({result("Sun", "b")}), ErrorCode::kInvalidArgument, "\"a\" has no result"));
}

TEST_F(ToolResults, KeepTheirIdsAndTheirToolsWhenSaved) {
  const std::vector<Tool> tools = {{"ring", "Rings."}};
  Chat chat = unwrap(Chat::create(model_, {.tools = tools}));
  tokens_of(chat.send("Go", {.temperature = 0, .max_tokens = 150, .tool_choice = ToolChoice::kRequired}));
  std::vector<Message> messages = messages_of(chat);
  ASSERT_FALSE(messages.back().tool_calls.empty());
  const std::string id = messages.back().tool_calls[0].id;
  EXPECT_EQ(id.size(), 9U);
  messages.push_back(result("Rung", id.c_str()));
  unwrap(chat.set_messages(messages));
  Chat later = unwrap(Chat::create(model_));
  EXPECT_EQ(unwrap(restore(later, saved(chat))).tools, tools);
  EXPECT_EQ(messages_of(later), messages);
}

// These two time zones are never on the same day.
TEST(ChatDate, IsKeptSoThatARestoredCacheStillFits) {
  const auto set_zone = [](const char* zone) {
    setenv("TZ", zone, 1);
    tzset();
  };
  const ModelCopy copy;
  const Model model = copy.open({.bits = "8",
                                 .chat_template = "{{ strftime_now('%d %b') }}{% for m in messages "
                                                  "%}<|im_start|>{{ m.content }}{% endfor %}<|im_start|>"});
  set_zone("WEST+12");
  Chat chat = unwrap(Chat::create(model));
  Reply first = unwrap(chat.send(words(8), kBrief));
  drain(first);
  const std::string state = saved(chat);
  set_zone("EAST-12");
  Chat restored = unwrap(Chat::create(model));
  unwrap(restore(restored, state));
  for (Chat* each : {&chat, &restored})
    EXPECT_GE(unwrap(each->send("More", kBrief)).stats().reused_tokens, first.stats().prompt_tokens);
  unwrap(restored.set_messages({}));
  EXPECT_LT(unwrap(restored.send(words(8), kBrief)).stats().reused_tokens,
            4);  // a new conversation uses today's date
  unsetenv("TZ");
  tzset();
}

}  // namespace
}  // namespace kinglet::testing
