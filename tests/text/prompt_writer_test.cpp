// Rendering tools, tool calls and thinking into a prompt, with and without the template's support.
#include "text/chat/prompt_writer.h"

#include "support/support.h"
#include "text/tokenizer/import/tokenizer_compiler.h"

namespace kinglet::text {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr std::string_view kTurns = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
constexpr std::string_view kCall =
    "<tool_call>\n{\"name\": \"ring\", \"arguments\": {\"times\": 2}}\n</tool_call>";

const Tokenizer& tokenizer() {
  static const std::vector<std::byte> kCompiled =
      compile_tokenizer(read_tokenizer_json(read_file(testing::data_path("tokenizer/qwen2.json"), 1_MB)));
  static const Tokenizer kTokenizer(kCompiled);
  return kTokenizer;
}

MarkedText prompt_by(const std::string& source) {
  const Tool tool = {"ring", "Rings <|bell|>.",
                     R"({"properties": {"times": {"maximum": 2.5, "minimum": 1}}})"};
  const ToolCall call = {"ring", R"({"times": 2})"};
  const Message messages[] = {{"system", "Be brief."},
                              {"user", "Go"},
                              {"assistant", "Now.", "", {call, call}},
                              {"tool", "a"},
                              {"tool", "b"}};
  return PromptWriter(ChatTemplate(source, {}), tokenizer(), {tool}, {})
      .render(messages, {}, ChatTemplate::Ending::kGenerationPrompt);
}

TEST(PromptWriter, GivesToolsToATemplateThatSupportsCalls) {
  const MarkedText prompt =
      prompt_by(R"({{ tools | tojson }} Write <tool_call>{"arguments": 1}.)" + std::string(kTurns));
  EXPECT_THAT(
      prompt.text,
      StartsWith(R"([{"type": "function", "function": {"name": "ring", "description": "Rings <|bell|>.", )"
                 R"("parameters": {"properties": {"times": {"maximum": 2.5, "minimum": 1}}}}}])"));
  EXPECT_THAT(prompt.text, EndsWith(fmt::format(
                               "[system]Be brief.[user]Go[assistant]Now.\n{0}\n{0}[tool]a[tool]b", kCall)));
  const std::size_t bell = prompt.text.find("<|bell|>");
  EXPECT_TRUE(std::ranges::any_of(prompt.message_ranges, [&](MarkedText::Range range) {
    return range.begin <= bell && bell < range.end;
  }));
}

TEST(PromptWriter, WritesThemIntoMessagesForAnyOther) {
  for (const std::string opening : {"", "{{ tools | tojson if tools }}"}) {
    const std::string prompt = prompt_by(opening + std::string(kTurns)).text;
    EXPECT_THAT(prompt, StartsWith("[system]Be brief.\n\n"));
    EXPECT_THAT(prompt, HasSubstr(R"({"name":"ring","description":"Rings <|bell|>.")"));
    EXPECT_THAT(prompt,
                EndsWith(std::string(kCall) +
                         "[user]<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response>"));
  }
}

TEST(PromptWriter, KeepsTheThinkingOfAReplyToTrainOn) {
  const Message messages[] = {{"user", "<think>"}, {"assistant", "Yes.", "Hm."}};
  const auto closed = [&](std::string_view source) {
    return PromptWriter(ChatTemplate(source, {}), tokenizer(), {}, {})
        .render({}, messages, ChatTemplate::Ending::kClosed);
  };
  const MarkedText prompt = closed(kTurns);
  EXPECT_EQ(prompt.text, "[user]<think>[assistant]<think>\nHm.\n</think>\nYes.");
  // The user's <think> is plain text, and the model's tags are not.
  const std::vector<MarkedText::Range> plain = {{6, 13}, {32, 35}, {45, 49}};
  EXPECT_EQ(prompt.message_ranges, plain);
  EXPECT_EQ(closed("{{ messages[1].reasoning_content }}|{{ messages[1].content }}").text, "Hm.|Yes.");
}

TEST(PromptWriter, KeepsTheRolesAlternatingAfterAResult) {
  const Message messages[] = {
      {"user", "Go"}, {"assistant", "", "", {{"f", "{}"}}}, {"tool", "a"}, {"user", "Well?"}};
  EXPECT_THAT(PromptWriter(ChatTemplate(kTurns, {}), tokenizer(), {{"f"}}, {})
                  .render(messages, {}, ChatTemplate::Ending::kGenerationPrompt)
                  .text,
              EndsWith("</tool_response>\nWell?"));
}

}  // namespace
}  // namespace kinglet::text
