#include "text/chat/prompt_writer.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/json_value.h"
#include "text/chat/template_probe.h"
#include "text/chat/thinking_prompt.h"
#include "text/grammar/grammar.h"
#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using grammar::kCallCloser;
using grammar::kCallOpener;

// The tools in the JSON layout that transformers passes to a template.
Json tools_to_json(std::span<const Tool> tools) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    const Json parameters = parse_json(tool.parameters.empty() ? grammar::kNoParameters : tool.parameters,
                                       "the schema of " + tool.name);
    const Json function = {
        {"name", tool.name}, {"description", tool.description}, {"parameters", parameters}};
    list.push_back({{"type", "function"}, {"function", function}});
  }
  return list;
}

MarkedText format_call(const ToolCall& call) {
  MarkedText text;
  text.append_markup(kCallOpener).append_markup("\n{\"name\": \"").append_message(call.name);
  text.append_markup("\", \"arguments\": ")
      .append_message(call.arguments)
      .append_markup("}\n")
      .append_markup(kCallCloser);
  return text;
}

bool describes_call_format(const ChatTemplate& chat_template) {
  const Tool tool = {.name = "count_kinglets"};
  const Message question = {"user", "How many?"};
  const ChatTemplate::Setup setup = {std::make_shared<Json>(tools_to_json({&tool, 1}))};
  try {
    const std::string prompt =
        chat_template.render(std::span(&question, 1), ChatTemplate::Ending::kGenerationPrompt, setup).text;
    const std::string_view needles[] = {tool.name, kCallOpener, "\"arguments\""};
    return std::ranges::all_of(needles,
                               [&](std::string_view needle) { return prompt.find(needle) != prompt.npos; });
  } catch (const Failure&) {
    return false;
  }
}

bool renders_call_ids(const ChatTemplate& chat_template, const ChatTemplate::Setup& setup) {
  const Message messages[] = {{"user", "How many?"},
                              {"assistant", "", "", {{"count_kinglets", "{}", "callprobe"}}}};
  const Result<MarkedText> prompt =
      guarded([&] { return chat_template.render(messages, ChatTemplate::Ending::kClosed, setup); });
  return prompt && prompt->text.find(messages[1].tool_calls[0].id) != std::string::npos;
}

MarkedText tool_prompt_for(const Json& descriptions) {
  MarkedText text = {"You have these functions:\n<tools>\n"};
  for (const Json& description : descriptions)
    text.append_message(description["function"].dump()).append_markup("\n");
  text.append_markup("</tools>\nTo call one, reply in this form, and its result will follow:\n");
  text.append(format_call({"its_name", "{...}"})).append_markup("\nIf no function helps, answer as usual.");
  return text;
}

void add_line(const MarkedText& line, MarkedText& content) {
  if (!content.text.empty() && !content.text.ends_with('\n')) content.append_markup("\n");
  content.append(line);
}

// Marks assistant text, generated or for training. Unlike a user message, it may contain the control tokens
// that are not hidden from replies, so a tag has the same id in generation, prefill and training. Inside
// thinking, <think> and </think> stay plain text.
MarkedText mark_reply(const Tokenizer& tokenizer, std::string_view text, bool is_thinking) {
  std::vector<MarkedText::Range> tags;
  for (const Tokenizer::AddedMatch& added : tokenizer.find_added(text)) {
    if (tokenizer.is_control(added.token) && !tokenizer.is_hidden(added.token))
      tags.push_back({added.begin, added.end});
  }
  // Section tags are markup even where they are not single tokens.
  for (const std::string_view tag : kSectionTags) {
    for (std::size_t at = 0; (at = text.find(tag, at)) != std::string_view::npos; at += tag.size())
      tags.push_back({at, at + tag.size()});
  }
  std::ranges::sort(tags, {}, [](MarkedText::Range tag) { return std::pair(tag.begin, SIZE_MAX - tag.end); });

  MarkedText marked;
  for (const auto& [begin, end] : tags) {
    const std::string_view tag = text.substr(begin, end - begin);
    const std::size_t done = marked.text.size();
    if (begin < done || (is_thinking && (tag.ends_with(kThinkOpener) || tag.ends_with(kThinkCloser))))
      continue;
    marked.append_message(text.substr(done, begin - done)).append_markup(tag);
  }
  marked.append_message(text.substr(marked.text.size()));
  return marked;
}

}  // namespace

PromptWriter::PromptWriter(ChatTemplate chat_template, const Tokenizer& tokenizer, std::vector<Tool> tools,
                           std::optional<bool> thinking)
    : template_(std::move(chat_template)),
      tokenizer_(tokenizer),
      tools_(std::move(tools)),
      setup_{.thinking = thinking},
      has_developer_role_(std::ranges::count(template_.literals(), "developer") > 0) {
  if (!tools_.empty() && describes_call_format(template_)) {
    setup_.tools = std::make_shared<Json>(tools_to_json(tools_));
    template_renders_calls_ = renders_call_ids(template_, setup_);
  } else if (!tools_.empty()) {
    tool_prompt_ = tool_prompt_for(tools_to_json(tools_));
  }
  find_markers();
}

void PromptWriter::find_markers() {
  for (std::vector<Message>& chat : probe::chats()) {
    if (chat[2].role == "tool" && !tools_.empty()) {
      chat[1].tool_calls = {{"count_kinglets", "{}", "callprobe"}};
      chat[2].tool_call_id = chat[1].tool_calls[0].id;
    }
    const std::optional<MarkedText> sample = if_template_allows(
        [&] { return template_.render(mark_messages({}, chat), ChatTemplate::Ending::kClosed, setup_); });
    if (sample && is_utf8(sample->text)) escaper_.add_markers_of(*sample, tokenizer_);
  }
}

// If the template does not handle tools, consecutive tool results and a user message after them are merged
// into one message, since some templates require alternating roles.
void PromptWriter::add_message(const Message& message, bool follows_a_result,
                               std::vector<MarkedMessage>& messages) const {
  const bool is_reply = message.role == "assistant";
  MarkedText content = is_reply ? mark_reply(tokenizer_, message.content, false)
                                : MarkedText().append_message(message.content);
  if (!tool_prompt_.text.empty() && message.role == "tool") {
    if (!follows_a_result) messages.push_back({"user"});
    return add_line(MarkedText{"<tool_response>\n"}.append(content).append_markup("\n</tool_response>"),
                    messages.back().content);
  }
  if (!tool_prompt_.text.empty() && message.role == "user" && follows_a_result)
    return add_line(content, messages.back().content);
  messages.push_back({is_system(message) && !has_developer_role_ ? "system" : message.role,
                      std::move(content),
                      mark_reply(tokenizer_, message.thinking, true),
                      {},
                      message.tool_call_id});
  if (template_renders_calls_) {
    messages.back().tool_calls = message.tool_calls;
  } else {
    for (const ToolCall& call : message.tool_calls) add_line(format_call(call), messages.back().content);
  }
}

std::vector<MarkedMessage> PromptWriter::mark_messages(std::span<const Message> earlier,
                                                       std::span<const Message> later) const {
  std::vector<MarkedMessage> messages;
  messages.reserve(earlier.size() + later.size() + 1);
  bool follows_a_result = false;
  for (const std::span<const Message> part : {earlier, later}) {
    for (const Message& message : part)
      add_message(message, std::exchange(follows_a_result, message.role == "tool"), messages);
  }
  if (tool_prompt_.text.empty()) return messages;
  if (messages.empty() || !is_system({messages[0].role, ""})) messages.insert(messages.begin(), {"system"});
  messages[0].content.append_markup(messages[0].content.text.empty() ? "" : "\n\n").append(tool_prompt_);
  return messages;
}

MarkedText PromptWriter::render(std::span<const Message> earlier, std::span<const Message> later,
                                ChatTemplate::Ending ending, LocalTime date) const {
  ChatTemplate::Setup setup = setup_;
  setup.date = date;
  return escaper_.escape(render_with_thinking(template_, mark_messages(earlier, later), ending, setup));
}

}  // namespace kinglet::text
