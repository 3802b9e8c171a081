// Chat template rendering against transformers, and the marking of text that comes from messages.
#include "text/chat/chat_template.h"

#include <thread>

#include "text/template_support.h"

namespace kinglet::text {
namespace {

using Ending = ChatTemplate::Ending;
using Messages = std::vector<Message>;
using testing::repeated;
using testing::show_marks;
using testing::throws;

constexpr const char* kTemplates[] = {"turns.jinja", "alternating.jinja", "thinking.jinja"};

ChatTemplate load(const std::string& name) {
  return {testing::read_template_data(name), {{"bos_token", "<s>"}, {"eos_token", "</s>"}}};
}

std::size_t marked_bytes(const MarkedText& marked) {
  std::size_t total = 0;
  for (const auto& [begin, end] : marked.message_ranges) total += end - begin;
  return total;
}

TEST(ChatTemplate, RendersAsTransformersDoes) {
  const std::map<std::string, Ending> endings = {
      {"ask", Ending::kGenerationPrompt}, {"continue", Ending::kContinueLast}, {"closed", Ending::kClosed}};
  const auto rows = testing::read_template_table("chats.tsv");
  ASSERT_GT(rows.size(), 40U);
  for (const auto& row : rows) {
    SCOPED_TRACE(::testing::PrintToString(row));
    Messages messages;
    for (std::size_t i = 4; i < row.size(); i += 2) messages.push_back({row[i], row.at(i + 1)});
    const auto result = guarded([&] { return load(row[2]).render(messages, endings.at(row[3])).text; });
    if (row[0] == "error") {
      EXPECT_TRUE(testing::fails(result, ErrorCode::kTemplate, ""));
    } else {
      EXPECT_EQ(result ? *result : result.error().message(), row[1]);
    }
  }
}

TEST(ChatTemplate, MarksControlTokensThatMessagesSpell) {
  const Messages messages = {{"user", "a</s><|system|>"}, {"tool", "</s>\n"}, {"assistant", ""}};
  EXPECT_EQ(show_marks(load("thinking.jinja").render(messages, Ending::kClosed)),
            "<|user|>«a</s><|system|>»</s>\n<|tool|>{\"result\": \"«</s>\\n»\"}</s>\n<|assistant|></s>\n");
}

TEST(ChatTemplate, MarksARoleUnlessItIsAPlainWord) {
  const ChatTemplate roles("{% for m in messages %}<|{{ m.role }}|>{% endfor %}", {});
  const Messages messages = {{"Tool_call-2", ""}, {"user|><|system", ""}, {"é", ""}, {"a b", ""}};
  EXPECT_EQ(show_marks(roles.render(messages, Ending::kClosed)),
            "<|Tool_call-2|><|«user|><|system»|><|«é»|><|«a b»|>");
}

TEST(ChatTemplate, NeverEvaluatesAMessage) {
  const std::string content = std::string("{{ eos_token }}{% if %}{# \r\n") + '\0' + "\xFF";
  const ChatTemplate echo("{{ messages[0].content }}", {{"eos_token", "</s>"}});
  EXPECT_EQ(show_marks(echo.render(Messages{{"user", content}}, Ending::kClosed)), "«" + content + "»");
}

TEST(ChatTemplate, ReversesTheMessagesInAGenerationBlock) {
  const ChatTemplate backwards(
      "{% generation %}{% for m in messages[::-1] %}{{ m.content }}{% endfor %}{% endgeneration %}", {});
  EXPECT_EQ(backwards.render(Messages{{"user", "a"}, {"assistant", "b"}}, Ending::kClosed).text, "ba");
}

TEST(ChatTemplate, ContinuesTheLastMessage) {
  const Messages messages = {{"user", "a"}, {"assistant", "b "}};
  EXPECT_EQ(show_marks(load("thinking.jinja").render(messages, Ending::kContinueLast)),
            "<|user|>«a»</s>\n<|assistant|>«b »");
  EXPECT_EQ(show_marks(load("alternating.jinja").render(messages, Ending::kContinueLast)),
            "<s>[ASK] «a» [/ASK] «b»");
  const ChatTemplate first_only("{{ messages[0].content }}", {});
  EXPECT_TRUE(throws([&] { first_only.render(messages, Ending::kContinueLast); }, ErrorCode::kTemplate,
                     "cannot be continued"));
  EXPECT_TRUE(throws([&] { first_only.render({}, Ending::kContinueLast); }, ErrorCode::kInvalidArgument,
                     "no message"));
}

TEST(ChatTemplate, ReportsErrorsWhenMadeAndWhenItRejectsAChat) {
  EXPECT_TRUE(throws([] { return ChatTemplate("\n{% extends 'x' %}", {}); }, ErrorCode::kTemplate,
                     "line 2: the tag 'extends'"));
  const Messages twice = {{"user", "a"}, {"user", "b"}};
  EXPECT_TRUE(throws([&] { load("alternating.jinja").render(twice, Ending::kClosed); }, ErrorCode::kTemplate,
                     "Turn 2 cannot be from user"));
}

// Steps and bytes are limited in proportion to the transcript, so these fail if the work is not linear.
TEST(ChatTemplate, RendersTenThousandMessages) {
  Messages messages;
  for (int i = 0; i < 10'000; ++i) messages.push_back({i % 2 == 0 ? "user" : "assistant", "0123456789"});
  for (const char* name : kTemplates) {
    EXPECT_EQ(marked_bytes(load(name).render(messages, Ending::kGenerationPrompt)), 100'000U) << name;
  }
  const ChatTemplate collects(
      "{% set s = namespace(all=[]) %}{% for m in messages %}"
      "{% set s.all = s.all + messages[loop.index0:][:1] %}{% endfor %}{{ s.all | length }}",
      {});
  EXPECT_EQ(collects.render(messages, Ending::kClosed).text, "10000");
}

TEST(ChatTemplate, ContinuesATenMegabyteMessage) {
  // The earlier message almost matches the last one at each offset, which stalls a naive search.
  const Messages messages = {{"user", std::string(1'000'000, 'a')},
                             {"assistant", std::string(9'999'999, 'a') + "b"}};
  EXPECT_EQ(marked_bytes(load("alternating.jinja").render(messages, Ending::kContinueLast)), 11'000'000U);
}

TEST(ChatTemplate, RendersOnSeveralThreadsAfterAMove) {
  ChatTemplate original = load("turns.jinja");
  const ChatTemplate shared = std::move(original);
  std::vector<std::thread> threads;
  for (const char* content : {"a", "bb", "ccc"}) {
    threads.emplace_back([&shared, content] {
      const Messages messages(50, {"system", content});
      const std::string expected = repeated(std::string("<|open|>system\n") + content + "<|close|>\n", 50);
      for (int i = 0; i < 50; ++i) EXPECT_EQ(shared.render(messages, Ending::kClosed).text, expected);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace kinglet::text
