#include "text/chat/chat_template.h"

#include "base/json_value.h"
#include "text/chat/tool_json.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/operators.h"
#include "text/jinja/string_ops.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using jinja::Heap;
using jinja::Kind;
using jinja::Origin;
using jinja::Side;
using jinja::Text;
using jinja::Value;

using Messages = std::span<const MarkedMessage>;

// Sentinel appended to the last message, to find where it ends in the output. Its trailing space shows
// whether the template trims. Templates can see it, so it is the same tag that transformers uses.
constexpr std::string_view kContinueTag = "CONTINUE_FINAL_MESSAGE_TAG ";

// The limits scale with the transcript, so that no chat is too long and a short one cannot cost much.
jinja::Limits limits_for(Messages messages) {
  constexpr std::uint64_t kStepsPerMessage = 5'000;
  constexpr std::uint64_t kBytesPerMessage = 10'000;
  constexpr std::uint64_t kStepsPerByte = 32;
  constexpr std::uint64_t kBytesPerByte = 64;
  jinja::Limits limits;
  for (const MarkedMessage& message : messages) {
    std::uint64_t size = message.role.size() + message.content.text.size() + message.thinking.text.size();
    size += message.tools.size();
    for (const ToolCall& call : message.tool_calls) size += call.name.size() + call.arguments.size();
    limits.steps += kStepsPerMessage + kStepsPerByte * size;
    limits.bytes += kBytesPerMessage + kBytesPerByte * size;
  }
  return limits;
}

Origin origin_of_role(std::string_view role) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  return role.find_first_not_of(kPlain) == std::string_view::npos ? Origin::kTemplate : Origin::kMessage;
}

void append_marked(const MarkedText& marked, jinja::TextBuilder& out) {
  const std::string_view text = marked.text;
  std::size_t done = 0;
  for (const auto& [begin, end] : marked.message_ranges) {
    out.append(text.substr(done, begin - done));
    out.append(text.substr(begin, end - begin), Origin::kMessage);
    done = end;
  }
  out.append(text.substr(done));
}

// Tool definitions may come from third parties, so their strings are marked as message text.
Value to_value(Heap& heap, const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_string()) return heap.text(json.get_ref<const std::string&>(), Origin::kMessage);
  if (json.is_number()) {
    const bool is_integer =
        json.is_number_unsigned() ? json.get<std::uint64_t>() <= INT64_MAX : !json.is_number_float();
    return is_integer ? Value(json.get<std::int64_t>()) : Value(json.get<double>());
  }
  Value container = heap.sequence(json.is_object() ? Kind::kDict : Kind::kList);
  for (const auto& item : json.items()) {
    if (json.is_object()) heap.push(container.list, heap.text(item.key(), Origin::kMessage));
    heap.push(container.list, to_value(heap, item.value()));
  }
  return container;
}

Value to_values(Heap& heap, Messages messages, bool tag_last) {
  const Text role_key = heap.text("role");
  const Text content_key = heap.text("content");
  jinja::List list;
  for (const MarkedMessage& message : messages) {
    const Text role = heap.text(message.role, origin_of_role(message.role));
    jinja::TextBuilder content(heap);
    append_marked(message.content, content);
    if (tag_last && &message == &messages.back()) content.append(kContinueTag, Origin::kMessage);
    Value fields = heap.sequence(Kind::kDict, {role_key, role, content_key, content.text()});
    if (!message.thinking.text.empty()) {
      jinja::TextBuilder thinking(heap);
      append_marked(message.thinking, thinking);
      for (const char* key : {"reasoning_content", "thinking", "reasoning"})  // varies by model family
        store(heap, fields, heap.text(key), thinking.text());
    }
    if (!message.tool_calls.empty())
      store(heap, fields, heap.text("tool_calls"), to_value(heap, calls_to_json(message.tool_calls)));
    for (const auto& [key, text] : {std::pair("tool_call_id", &message.tool_call_id),
                                    {"name", &message.name},
                                    {"tools", &message.tools}}) {
      if (!text->empty()) store(heap, fields, heap.text(key), heap.text(*text, Origin::kMessage));
    }
    heap.push(list, fields);
  }
  return {Kind::kList, list};
}

Text cut_at_continue_tag(Heap& heap, Text prompt, std::string_view last_message) {
  const std::size_t at =
      find(heap, prompt.bytes(), kContinueTag.substr(0, kContinueTag.size() - 1), Side::kRight);
  const Text content = strip(heap, heap.text(last_message), Value(), Side::kBoth);
  if (at == jinja::kNpos || find(heap, prompt.bytes(), content.bytes()) == jinja::kNpos) {
    fail(ErrorCode::kTemplate,
         "the last message cannot be continued: the chat template drops or rewrites it");
  }
  const bool keeps_spaces = prompt.from(at).bytes().starts_with(kContinueTag);
  return keeps_spaces ? prompt.part(0, at) : strip(heap, prompt.part(0, at), Value(), Side::kRight);
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens)
    : program_(std::make_shared<jinja::Program>(jinja::parse(source))),
      special_tokens_(std::move(special_tokens)) {}

std::vector<std::string_view> ChatTemplate::literals() const {
  std::vector<std::string_view> all;
  for (const jinja::TextBuffer& literal : program_->literals) all.emplace_back(literal.bytes);
  return all;
}

MarkedText ChatTemplate::render(std::span<const Message> messages, Ending ending, const Setup& setup) const {
  std::vector<MarkedMessage> marked;
  marked.reserve(messages.size());
  for (const Message& message : messages) {
    marked.push_back({message.role, MarkedText().append_message(message.content),
                      MarkedText().append_message(message.thinking), message.tool_calls,
                      message.tool_call_id});
  }
  return render(marked, ending, setup);
}

MarkedText ChatTemplate::render(Messages messages, Ending ending, const Setup& setup) const {
  const bool continues = ending == Ending::kContinueLast;
  if (continues && messages.empty()) fail(ErrorCode::kInvalidArgument, "there is no message to continue");

  Heap heap(limits_for(messages), setup.date.value_or(LocalTime::now()));
  Value variables = heap.sequence(Kind::kDict);
  const auto define = [&](std::string_view name, const Value& value) {
    store(heap, variables, heap.text(name), value);
  };
  for (const auto& [name, token] : special_tokens_) define(name, heap.text(token));
  define("messages", to_values(heap, messages, continues));
  define("tools", setup.tools ? to_value(heap, *setup.tools) : Value());
  if (setup.thinking) define("enable_thinking", Value(*setup.thinking));
  define("documents", Value());
  define("add_generation_prompt", Value(ending == Ending::kGenerationPrompt));

  const Text prompt = jinja::render(*program_, heap, variables);
  return to_marked_text(continues ? cut_at_continue_tag(heap, prompt, messages.back().content.text) : prompt);
}

void ChatTemplate::check_renders_messages() const {
  const Message probe[] = {{"system", "Be brief."}, {"user", "Name a small bird."}};
  // Some templates forbid a system message, and some insist on one.
  const Result<MarkedText> alone =
      guarded([&] { return render(std::span(probe).last(1), Ending::kGenerationPrompt); });
  const MarkedText prompt = alone ? *alone : render(probe, Ending::kGenerationPrompt);
  if (!is_utf8(prompt.text)) fail(ErrorCode::kTemplate, "the chat template is not UTF-8");
  if (prompt.text.find(probe[1].content) == std::string::npos) {
    fail(ErrorCode::kTemplate,
         "the chat template leaves the user's message out of the prompt, so it is not the Jinja source of "
         "one");
  }
}

}  // namespace kinglet::text
