#include "text/chat/prompt_writer.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/json_value.h"
#include "base/small_sort.h"
#include "text/chat/call_text.h"
#include "text/chat/template_probe.h"
#include "text/chat/thinking_prompt.h"
#include "text/chat/tool_json.h"
#include "text/grammar/notation/writer.h"
#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

MarkedText tool_prompt_for(const Json& descriptions) {
  MarkedText text = {"You have these functions:\n<tools>\n"};
  for (const Json& description : descriptions)
    text.append_message(description["function"].dump()).append_markup("\n");
  text.append_markup("</tools>\nTo call one, reply in this form, and its result will follow:\n");
  const ToolCall example = {"its_name", "{...}"};
  text.append(write_calls({&example, 1}, grammar::kDefaultCallFormat))
      .append_markup("\nIf no function helps, answer as usual.");
  return text;
}

std::string tools_field_for(const Json& descriptions) {
  Json functions = Json::array();
  for (const Json& description : descriptions) functions.push_back(description["function"]);
  return grammar::write_value(functions, grammar::kDefaultCallFormat).value_or("");
}

// Whether an argument is a string that would end early, or change, between two `quote`s without escapes.
bool needs_escapes(const ToolCall& call, char quote) {
  const auto parsed = if_succeeds([&] { return parse_json(call.arguments, call.name); });
  return parsed && std::any_of(parsed->begin(), parsed->end(), [&](const Json& value) {
           return value.is_string() && value.get_ref<const std::string&>().find_first_of(
                                           std::string{quote, '\\'}) != std::string::npos;
         });
}

// Some templates print the tool's name with its result. Results are in the order of their calls by now.
void name_results(std::span<const Message> earlier, std::span<const Message> later,
                  std::span<MarkedMessage> messages) {
  std::vector<const ToolCall*> waiting;
  auto result = messages.begin();
  bool follows_a_reply = false;
  for (const std::span<const Message> part : {earlier, later}) {
    for (const Message& message : part) {
      if (!std::exchange(follows_a_reply, message.role == "assistant") && message.role != "tool")
        waiting.clear();
      for (const ToolCall& call : message.tool_calls) waiting.push_back(&call);
      if (message.role != "tool") continue;
      while (result->role != "tool") ++result;
      (result++)->name = waiting.empty() ? "unknown" : waiting.front()->name;
      if (!waiting.empty()) waiting.erase(waiting.begin());
    }
  }
}

// Gemma 4's template puts the text beside a call after its results, and then ends the turn without opening
// another. So that text is left out while the model is to answer the results.
void keep_turn_open(const ChatTemplate& chat_template, const ChatTemplate::Setup& setup,
                    std::span<MarkedMessage> messages) {
  const Message chat[] = {
      {"user", "How many?"},
      {"assistant", std::string(probe::kAnswer), "", {{"count_kinglets", "{}", "callprobe"}}},
      {"tool", std::string(probe::kQuestion), "", {}, "callprobe"}};
  const auto prompt = if_template_allows(
      [&] { return chat_template.render(chat, ChatTemplate::Ending::kGenerationPrompt, setup).text; });
  if (!prompt || prompt->find(probe::kAnswer, prompt->find(probe::kQuestion)) == std::string::npos) return;
  for (auto message = messages.rbegin(); message != messages.rend() && message->role != "user"; ++message) {
    if (!message->tool_calls.empty()) message->content = {};
  }
}

void add_line(const MarkedText& line, MarkedText& content) {
  if (!content.text.empty() && !content.text.ends_with('\n')) content.append_markup("\n");
  content.append(line);
}

// Marks assistant text, generated or for training. Unlike a user message, it may contain the control tokens
// that are not hidden from replies, so a tag has the same id in generation, prefill and training. Inside
// thinking, its own markers stay plain text.
MarkedText mark_reply(const Tokenizer& tokenizer, const ThinkingFormat& thinking, std::string_view text,
                      bool is_thinking) {
  std::vector<MarkedText::Range> tags;
  for (const Tokenizer::AddedMatch& added : tokenizer.find_added(text)) {
    if (tokenizer.is_control(added.token) && !tokenizer.is_hidden(added.token))
      tags.push_back({added.begin, added.end});
  }
  // Section tags are markup even where they are not single tokens.
  const auto add_tag = [&](std::string_view tag) {
    for (std::size_t at = 0; (at = text.find(tag, at)) != std::string_view::npos; at += tag.size())
      tags.push_back({at, at + tag.size()});
  };
  std::ranges::for_each(kSectionTags, add_tag);
  add_tag(thinking.opener);
  add_tag(thinking.closer);
  heap_sort(tags, [](MarkedText::Range tag) { return std::pair(tag.begin, SIZE_MAX - tag.end); });

  MarkedText marked;
  for (const auto& [begin, end] : tags) {
    const std::string_view tag = text.substr(begin, end - begin);
    const std::size_t done = marked.text.size();
    if (begin < done || (is_thinking && (tag.ends_with(thinking.opener) || tag.ends_with(thinking.closer))))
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
      format_(detect_format(template_, tokenizer)),
      tools_(std::move(tools)),
      setup_{.thinking = thinking},
      has_developer_role_(std::ranges::count(template_.literals(), "developer") > 0) {
  if (tools_.empty()) {
    format_.renders_calls = format_.renders_calls && format_.has_own_calls();
  } else if (!format_.presents_tools) {
    tool_prompt_ = tool_prompt_for(*tools_to_json(tools_));
  } else if (format_.calls->has_tools_field) {
    tools_field_ = tools_field_for(*tools_to_json(tools_));
  } else {
    setup_.tools = tools_to_json(tools_);
  }
  find_markers();
}

void PromptWriter::find_markers() {
  for (std::vector<Message>& chat : probe::chats()) {
    if (chat[2].role == "tool" && !tools_.empty()) {
      chat[1].tool_calls = {{"count_kinglets", R"({"place": "x"})", "callprobe"}};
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
  MarkedText content = is_reply ? mark_reply(tokenizer_, *format_.thinking, message.content, false)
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
                      mark_reply(tokenizer_, *format_.thinking, message.thinking, true),
                      {},
                      message.tool_call_id});
  if (!message.tool_calls.empty()) add_calls(message.tool_calls, messages);
}

void PromptWriter::add_calls(std::span<const ToolCall> calls, std::vector<MarkedMessage>& messages) const {
  const auto is_garbled = [&](const ToolCall& call) {
    return format_.unescaped_quote != 0 && needs_escapes(call, format_.unescaped_quote);
  };
  if (!format_.renders_calls || std::ranges::any_of(calls, is_garbled)) {
    const MarkedText text = write_calls(calls, *format_.calls);
    if (!format_.calls->padding.empty()) return add_line(text, messages.back().content);
    messages.back().content.append(text);
    return;
  }
  for (const ToolCall& call : calls) {
    // Llama's template refuses a message with several calls.
    if (format_.calls->is_whole_reply && &call != &calls.front()) messages.push_back({"assistant"});
    messages.back().tool_calls.push_back(call);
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
  if (format_.has_own_calls()) name_results(earlier, later, messages);
  if (tool_prompt_.text.empty() && tools_field_.empty()) return messages;
  if (messages.empty() || !is_system({messages[0].role, ""})) messages.insert(messages.begin(), {"system"});
  messages[0].tools = tools_field_;
  if (!tool_prompt_.text.empty())
    messages[0].content.append_markup(messages[0].content.text.empty() ? "" : "\n\n").append(tool_prompt_);
  return messages;
}

MarkedText PromptWriter::render(std::span<const Message> earlier, std::span<const Message> later,
                                ChatTemplate::Ending ending, LocalTime date) const {
  ChatTemplate::Setup setup = setup_;
  setup.date = date;
  std::vector<MarkedMessage> messages = mark_messages(earlier, later);
  if (format_.has_own_calls() && !messages.empty() && messages.back().role == "tool")
    keep_turn_open(template_, setup, messages);
  return escaper_.escape(
      render_with_thinking(template_, *format_.thinking, std::move(messages), ending, setup));
}

}  // namespace kinglet::text
