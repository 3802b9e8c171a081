#include "text/jinja/print.h"

#include "text/jinja/operators.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"

namespace kinglet::text::jinja {
namespace {

// `escape` gives the spelling of a code point, or nothing to keep it.
template <class Escape>
void write_escaped(TextBuilder& out, Text text, Escape escape) {
  const std::string_view bytes = text.bytes();
  std::size_t written = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [code, size] = character_at(bytes, at);
    if (const std::string sequence = escape(code); !sequence.empty()) {
      out.append(text.part(written, at));
      out.append(sequence, text.origin(at));
      written = at + size;
    }
    at += size;
  }
  out.append(text.from(written));
}

std::string common_escape(std::int32_t code, char quote) {
  if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

void write_python_string(TextBuilder& out, Text text) {
  const bool double_quoted = text.bytes().find('\'') != kNpos && text.bytes().find('"') == kNpos;
  const std::string_view quote = double_quoted ? "\"" : "'";
  out.append(quote);
  write_escaped(out, text, [&](std::int32_t code) {
    std::string sequence = common_escape(code, quote[0]);
    if (!sequence.empty() || is_printable(code)) return sequence;
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
}

void write_json_string(TextBuilder& out, Text text, bool ensure_ascii) {
  out.append("\"");
  write_escaped(out, text, [&](std::int32_t code) -> std::string {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    std::string sequence = common_escape(code, '"');
    if (!sequence.empty() || (code >= ' ' && (code <= '~' || !ensure_ascii))) return sequence;
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
  });
  out.append("\"");
}

void write_scalar(TextBuilder& out, const Value& value, bool as_json) {
  if (value.is(Kind::kNone)) {
    out.append(as_json ? "null" : "None");
  } else if (value.is(Kind::kBool) && value.truthy()) {
    out.append(as_json ? "true" : "True");
  } else if (value.is(Kind::kBool)) {
    out.append(as_json ? "false" : "False");
  } else if (value.is(Kind::kInteger)) {
    out.append(std::to_string(value.integer));
  } else if (value.is(Kind::kFloat)) {
    const std::string digits = fmt::format("{}", value.real);
    out.append(digits);
    if (digits.find_first_of(".e") == kNpos) out.append(".0");
  } else {
    refuse("cannot write {} as {}", value.describe(), as_json ? "JSON" : "text");
  }
}

void write_repr(TextBuilder& out, const Value& value) {
  const Heap::DepthGuard level(out.heap());
  if (value.is(Kind::kString)) {
    write_python_string(out, value.text);
  } else if (value.is(Kind::kUndefined)) {
    out.append("Undefined");
  } else if (value.is_list_or_tuple()) {
    const bool tuple = value.is(Kind::kTuple);
    out.append(tuple ? "(" : "[");
    for (std::size_t i = 0; i < value.list.size; ++i) {
      if (i > 0) out.append(", ");
      write_repr(out, value.list[i]);
    }
    if (tuple && value.list.size == 1) out.append(",");
    out.append(tuple ? ")" : "]");
  } else if (value.is(Kind::kDict)) {
    out.append("{");
    for (std::size_t i = 0; i < value.list.size; ++i) {
      if (i > 0) out.append(i % 2 == 1 ? ": " : ", ");
      write_repr(out, value.list[i]);
    }
    out.append("}");
  } else {
    write_scalar(out, value, false);
  }
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style), out_(heap) {}

  Text text() const { return out_.text(); }

  void write(const Value& value, int depth) {
    const Heap::DepthGuard level(heap_);
    if (value.is(Kind::kString)) return write_json_string(out_, value.text, style_.ensure_ascii);
    const bool object = value.is(Kind::kDict);
    if (!object && !value.is_list_or_tuple()) return write_scalar(out_, value, true);
    const List items = object ? members(value) : value.list;
    out_.append(object ? "{" : "[");
    for (std::size_t i = 0; i < items.size; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line(depth + 1);
      write(object ? write_key(items[i].list) : items[i], depth + 1);
    }
    if (items.size > 0) start_line(depth);
    out_.append(object ? "}" : "]");
  }

 private:
  List members(const Value& dict) {
    const List pairs = pairs_of(heap_, dict);
    return style_.sort_keys ? sort_by(heap_, pairs, dict.keys(), false) : pairs;
  }

  // Returns the pair's value.
  Value write_key(List pair) {
    const Value key = pair[0];
    if (key.is(Kind::kString)) {
      write_json_string(out_, key.text, style_.ensure_ascii);
    } else {
      out_.append("\"");
      write_scalar(out_, key, true);
      out_.append("\"");
    }
    out_.append(style_.key_separator);
    return pair[1];
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < depth; ++i) out_.append(*style_.indent);
  }

  Heap& heap_;
  const JsonStyle& style_;
  TextBuilder out_;
};

}  // namespace

Text to_text(Heap& heap, const Value& value) {
  if (value.is(Kind::kString)) return value.text;
  return value.is(Kind::kUndefined) ? Text() : to_repr(heap, value);
}

Text to_repr(Heap& heap, const Value& value) {
  TextBuilder out(heap);
  write_repr(out, value);
  return out.text();
}

Text to_json(Heap& heap, const Value& value, const JsonStyle& style) {
  JsonWriter writer(heap, style);
  writer.write(value, 0);
  return writer.text();
}

Value escape_html(Heap& heap, const Value& value) {
  if (value.is_markup) return value;
  TextBuilder out(heap);
  write_escaped(out, to_text(heap, value), [](std::int32_t code) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    return code == '"' || code == '\'' ? fmt::format("&#{};", code) : "";
  });
  Value markup = out.text();
  markup.is_markup = true;
  return markup;
}

Text format_percent(Heap& heap, Text pattern, const Value& arguments) {
  const List values =
      arguments.is(Kind::kTuple) ? arguments.list : heap.sequence(Kind::kTuple, {arguments}).list;
  TextBuilder out(heap);
  std::size_t used = 0;
  for (std::size_t at = 0; (at = pattern.bytes().find('%')) != kNpos; pattern = pattern.from(at + 2)) {
    const std::string_view field = pattern.bytes().substr(at, 2);
    out.append(pattern.part(0, field == "%%" ? at + 1 : at));
    if (field == "%%") continue;
    if (used == values.size) refuse("the format has more fields than values");
    const Value value = values[used++];
    if (field == "%s") {
      out.append(to_text(heap, value));
    } else if (field == "%r") {
      out.append(to_repr(heap, value));
    } else if (field == "%d") {
      out.append(std::to_string(value.as_integer()));
    } else {
      refuse("the format '{}' is not supported", excerpt(pattern.bytes().substr(at), 6));
    }
  }
  if (used < values.size) refuse("the format has fewer fields than values");
  out.append(pattern);
  return out.text();
}

Text format_braces(Heap& heap, Text pattern, const std::vector<Value>& arguments, const Value& keywords) {
  TextBuilder out(heap);
  std::int64_t next = 0;
  for (std::size_t at = 0; (at = pattern.bytes().find_first_of("{}")) != kNpos;) {
    const std::string_view rest = pattern.bytes().substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(pattern.part(0, at + 1));
      pattern = pattern.from(at + 2);
      continue;
    }
    const std::size_t close = rest.find('}');
    if (close == 0 || close == kNpos) refuse("the format has an unmatched brace");
    heap.charge_scan(close);
    const Text field = pattern.part(at + 1, at + close);
    const std::optional<std::int64_t> index = field.size == 0 ? next++ : parse_integer(field.bytes(), 10);
    std::optional<Value> value = look_up(heap, keywords, field);
    if (index && static_cast<std::uint64_t>(*index) < arguments.size()) {
      value = arguments[static_cast<std::size_t>(*index)];
    }
    if (!value) refuse("the format '{{{}}}' has no value or is not supported", excerpt(field.bytes()));
    out.append(pattern.part(0, at));
    out.append(to_text(heap, *value));
    pattern = pattern.from(at + close + 1);
  }
  out.append(pattern);
  return out.text();
}

}  // namespace kinglet::text::jinja
