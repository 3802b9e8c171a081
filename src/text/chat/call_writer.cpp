#include "base/error.h"
#include "base/json_value.h"
#include "text/chat/call_text.h"
#include "text/grammar/notation/writer.h"

namespace kinglet::text {
namespace {

// Arguments that the notation cannot write, which only an app can give, stay as they are.
std::string arguments_text(const ToolCall& call, const grammar::CallFormat& format) {
  if (format.notation == grammar::Notation::kJson) return call.arguments;
  const auto parsed = if_succeeds([&] { return parse_json(call.arguments, call.name); });
  const auto written =
      parsed && parsed->is_object() ? grammar::write_arguments(*parsed, format) : std::nullopt;
  return written.value_or('(' + call.arguments + ')');
}

}  // namespace

MarkedText write_calls(std::span<const ToolCall> calls, const grammar::CallFormat& format) {
  MarkedText text;
  for (const ToolCall& call : calls) {
    const bool is_first = &call == &calls.front();
    if (!is_first) text.append_markup(format.is_list ? ", " : format.padding);
    if (is_first || !format.is_list)
      text.append_markup(format.opener).append_markup(format.is_list ? "[" : format.padding);
    text.append_markup(format.before_name).append_message(call.name).append_markup(format.after_name);
    text.append_message(arguments_text(call, format)).append_markup(format.after_arguments);
    if (&call == &calls.back() || !format.is_list)
      text.append_markup(format.is_list ? "]" : format.padding).append_markup(format.closer);
  }
  return text;
}

}  // namespace kinglet::text
