#include "text/prompt_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "text/schema/grammar.h"

namespace kinglet::text {
namespace {

using schema::kCallCloser;
using schema::kCallOpener;

// As transformers describes functions to a template.
Json descriptions_of(std::span<const Tool> tools) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    const Json parameters = Json::parse(tool.parameters.empty() ? schema::kNoParameters : tool.parameters);
    const Json function = {
        {"name", tool.name}, {"description", tool.description}, {"parameters", parameters}};
    list.push_back({{"type", "function"}, {"function", function}});
  }
  return list;
}

std::string text_of(const ToolCall& call) {
  return fmt::format("{}\n{{\"name\": \"{}\", \"arguments\": {}}}\n{}", kCallOpener, call.name,
                     call.arguments, kCallCloser);
}

bool teaches_calls(const ChatTemplate& chat_template) {
  const Tool tool = {.name = "count_kinglets"};
  const Message question = {"user", "How many?"};
  const ChatTemplate::Setup setup = {std::make_shared<Json>(descriptions_of({&tool, 1}))};
  try {
    const std::string prompt =
        chat_template.render({&question, 1}, {}, ChatTemplate::Ending::kAskForReply, setup).text;
    const std::string_view signs[] = {tool.name, kCallOpener, "\"arguments\""};
    return std::ranges::all_of(signs,
                               [&](std::string_view sign) { return prompt.find(sign) != prompt.npos; });
  } catch (const Failure&) {
    return false;
  }
}

bool shows_call_ids(const ChatTemplate& chat_template, const ChatTemplate::Setup& setup) {
  const Message messages[] = {{"user", "How many?"},
                              {"assistant", "", "", {{"count_kinglets", "{}", "callprobe"}}}};
  const Result<MarkedText> prompt =
      guarded([&] { return chat_template.render(messages, {}, ChatTemplate::Ending::kClosed, setup); });
  return prompt && prompt->text.find(messages[1].tool_calls[0].id) != std::string::npos;
}

bool shows_thinking(const ChatTemplate& chat_template) {
  const Message messages[] = {{"user", "How many?"}, {"assistant", "Two.", "One and one."}};
  return chat_template.render(messages, ChatTemplate::Ending::kClosed).text.find(messages[1].thinking) !=
         std::string::npos;
}

std::string instructions_for(const Json& descriptions) {
  std::string text = "You have these functions:\n<tools>\n";
  for (const Json& description : descriptions) text += description["function"].dump() + '\n';
  return text + "</tools>\nTo call one, reply in this form, and its result will follow:\n" +
         text_of({"its_name", "{...}"}) + "\nIf no function helps, answer as usual.";
}

}  // namespace

PromptWriter::PromptWriter(ChatTemplate chat_template, std::vector<Tool> tools, std::optional<bool> thinking)
    : template_(std::move(chat_template)), tools_(std::move(tools)), setup_{.thinking = thinking} {
  if (tools_.empty()) return;
  if (teaches_calls(template_)) {
    setup_.tools = std::make_shared<Json>(descriptions_of(tools_));
    writes_calls_ = shows_call_ids(template_, setup_);
  } else {
    instructions_ = instructions_for(descriptions_of(tools_));
  }
}

// Results in a row make one message with any of the user's, since some templates insist that the roles
// alternate.
void PromptWriter::add_plainly(const Message& message, bool follows_a_result,
                               std::vector<Message>& messages) const {
  const auto add_line = [&](const std::string& line) {
    std::string& content = messages.back().content;
    if (!content.empty() && !content.ends_with('\n')) content += '\n';
    content += line;
  };
  if (message.role == "tool" && !instructions_.empty()) {
    if (!follows_a_result) messages.push_back({"user", ""});
    return add_line("<tool_response>\n" + message.content + "\n</tool_response>");
  }
  if (message.role == "user" && follows_a_result && !instructions_.empty()) return add_line(message.content);
  messages.push_back({message.role, message.content, message.thinking, {}, message.tool_call_id});
  for (const ToolCall& call : message.tool_calls) add_line(text_of(call));
}

// A reply that is to be learnt or continued must come with its thinking, even if the template has no place
// for that.
MarkedText PromptWriter::render(std::span<const Message> earlier, std::span<const Message> later,
                                ChatTemplate::Ending ending, LocalTime date) const {
  if (ending == ChatTemplate::Ending::kAskForReply || later.empty() || later.back().thinking.empty() ||
      shows_thinking(template_))
    return render_with_tools(earlier, later, ending, date);
  std::vector<Message> messages(later.begin(), later.end());
  Message& last = messages.back();
  last.content = fmt::format("<think>\n{}{}</think>\n{}", last.thinking,
                             last.thinking.ends_with('\n') ? "" : "\n", last.content);
  return render_with_tools(earlier, messages, ending, date);
}

MarkedText PromptWriter::render_with_tools(std::span<const Message> earlier, std::span<const Message> later,
                                           ChatTemplate::Ending ending, LocalTime date) const {
  ChatTemplate::Setup setup = setup_;
  setup.date = date;
  const auto has_calls = [](const Message& message) { return !message.tool_calls.empty(); };
  if (writes_calls_ || (instructions_.empty() && std::ranges::none_of(earlier, has_calls) &&
                        std::ranges::none_of(later, has_calls)))
    return template_.render(earlier, later, ending, setup);
  std::vector<Message> messages;
  bool follows_a_result = false;
  for (const std::span<const Message> part : {earlier, later}) {
    for (const Message& message : part)
      add_plainly(message, std::exchange(follows_a_result, message.role == "tool"), messages);
  }
  if (!instructions_.empty()) {
    if (messages.empty() || messages[0].role != "system") messages.insert(messages.begin(), {"system", ""});
    messages[0].content += (messages[0].content.empty() ? "" : "\n\n") + instructions_;
  }
  return template_.render(messages, {}, ending, setup);
}

}  // namespace kinglet::text
