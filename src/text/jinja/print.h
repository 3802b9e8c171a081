// Formats Jinja values as Python does. An escape sequence keeps the Origin of the character that it encodes.
#pragma once

#include <optional>

#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

Text to_text(Heap& heap, const Value& value);  // str()
Text to_repr(Heap& heap, const Value& value);  // repr()

// The options of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

Text to_json(Heap& heap, const Value& value, const JsonStyle& style);

// A string that is markup already is left alone.
Value escape_html(Heap& heap, const Value& value);

// `pattern % arguments` with %s, %r and %d; and str.format with {}, {0} and {name}.
Text format_percent(Heap& heap, Text pattern, const Value& arguments);
Text format_braces(Heap& heap, Text pattern, const std::vector<Value>& arguments, const Value& keywords);

}  // namespace kinglet::text::jinja
