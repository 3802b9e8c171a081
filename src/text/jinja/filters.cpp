// Jinja's filters for strings and numbers, and `default` and `tojson`.
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"

namespace kinglet::text::jinja {
namespace {

Text input_text(Call& call) { return to_text(call.heap, call.self); }

Value with_markup(Text text, bool is_markup) {
  Value value = text;
  value.is_markup = is_markup;
  return value;
}

template <Case kCase>
Value case_filter(Call& call) {
  return with_markup(change_case(call.heap, input_text(call), kCase), call.self.is_markup);
}

Value trimmed(Call& call) {
  return with_markup(strip(call.heap, input_text(call), call[0], Side::kBoth), call.self.is_markup);
}

Value replace_filter(Call& call) {
  return replace(call.heap, input_text(call), to_text(call.heap, call[0]), to_text(call.heap, call[1]),
                 call.integer_or(2, -1));
}

Value formatted(Call& call) {
  if (call.keywords.truthy()) refuse("'format' with named arguments is not supported");
  List values;
  for (const Value& value : call.arguments) call.heap.push(values, value);
  return format_percent(call.heap, input_text(call), {Kind::kTuple, values});
}

Value with_default(Call& call) {
  const bool missing = call.self.is(Kind::kUndefined) || (call[1].truthy() && !call.self.truthy());
  if (!missing) return call.self;
  return call.has(0) ? call[0] : Text();
}

// A string, or a number of spaces.
Text indentation(Heap& heap, const Value& width) {
  return width.is(Kind::kString) ? width.text : calculate(heap, "*", heap.text(" "), width).text;
}

Value indented(Call& call) {
  Heap& heap = call.heap;
  const Text margin = indentation(heap, call.has(0) ? call[0] : Value(std::int64_t{4}));
  const List lines = split_lines(heap, concatenate(heap, call.self.as_text(), heap.text("\n")), true);
  TextBuilder out(heap);
  for (std::size_t i = 0; i < lines.size; ++i) {
    const Text line = lines[i].text;
    const std::size_t end =
        line.size - (line.bytes().ends_with("\r\n") ? 2 : character_before(line.bytes(), line.size).size);
    if (i == 0 ? call[1].truthy() : end > 0 || call[2].truthy()) out.append(margin);
    out.append(line.part(0, end));
    if (i + 1 < lines.size) out.append("\n", line.origin(end));
  }
  return out.text();
}

Value as_json(Call& call) {
  Heap& heap = call.heap;
  JsonStyle style;
  style.ensure_ascii = call[0].truthy();
  style.sort_keys = call[3].truthy();
  if (!call[1].is(Kind::kNone)) style.indent = indentation(heap, call[1]);
  if (call[2].is(Kind::kNone)) {
    style.item_separator = heap.text(style.indent ? "," : ", ");
    style.key_separator = heap.text(": ");
  } else {
    const List separators = iterate(heap, call[2]);
    if (separators.size != 2) refuse("'tojson' needs two separators but got {}", separators.size);
    style.item_separator = separators[0].as_text();
    style.key_separator = separators[1].as_text();
  }
  return to_json(heap, call.self, style);
}

std::string_view number_text(Call& call) {
  call.heap.charge_steps(call.self.text.size);
  return strip(call.heap, call.self.text, Value(), Side::kBoth).bytes();
}

std::optional<double> to_real(Call& call) {
  if (call.self.is(Kind::kString)) return parse_float(number_text(call));
  if (call.self.is_number() || call.self.is(Kind::kUndefined)) return call.self.as_real();
  return std::nullopt;
}

Value as_float(Call& call) {
  if (const std::optional<double> real = to_real(call)) return Value(*real);
  return call.has(0) ? call[0] : Value(0.0);
}

Value as_int(Call& call) {
  if (call.self.is_integral()) return Value(call.self.integer);
  if (call.self.is(Kind::kString)) {
    const std::int64_t base = call.integer_or(1, 10);
    if (base < 2 || base > 36) refuse("'int' needs a base from 2 to 36 but got {}", base);
    if (const auto number = parse_integer(number_text(call), static_cast<int>(base))) return Value(*number);
  }
  const std::optional<double> real = to_real(call);
  if (!real) return call.has(0) ? call[0] : Value(std::int64_t{0});
  if (std::abs(*real) >= 0x1p63) refuse("an integer does not fit in 64 bits");
  return Value(static_cast<std::int64_t>(*real));
}

Value absolute(Call& call) {
  if (!call.self.is_integral()) return Value(std::abs(call.self.as_real()));
  return call.self.integer < 0 ? negate(call.self) : Value(call.self.integer);
}

Value round_filter(Call& call) {
  constexpr std::int64_t kMaxDigits = 30;
  const std::int64_t digits = call.integer_or(0, 0);
  if (digits < 0 || digits > kMaxDigits) refuse("'round' keeps 0 to {} digits, not {}", kMaxDigits, digits);
  const std::string_view method = call.has(1) ? call[1].as_text().bytes() : "common";
  const double real = call.self.as_real();
  if (method == "common") {
    if (call.self.is_integral()) return Value(call.self.integer);
    // Through decimal, so that ties are those of the exact value, as in Python.
    const std::string decimal = fmt::format("{:.{}f}", real, digits);
    call.heap.charge_steps(decimal.size());
    return Value(parse_float(decimal).value_or(real));
  }
  if (method != "ceil" && method != "floor") refuse("'round' has no method '{}'", excerpt(method));
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double whole = method == "ceil" ? std::ceil(real * scale) : std::floor(real * scale);
  return Value(whole == 0 ? 0.0 : whole / scale);
}

Value escaped(Call& call) { return escape_html(call.heap, call.self); }

constexpr Builtin kFilters[] = {
    {"abs", "", absolute},
    {"capitalize", "", case_filter<Case::kCapitalized>},
    {"d", "default_value? boolean?", with_default},
    {"default", "default_value? boolean?", with_default},
    {"e", "", escaped},
    {"escape", "", escaped},
    {"float", "default?", as_float},
    {"format", "*", formatted},
    {"indent", "width? first? blank?", indented},
    {"int", "default? base?", as_int},
    {"lower", "", case_filter<Case::kLower>},
    {"replace", "old new count?", replace_filter},
    {"round", "precision? method?", round_filter},
    {"safe", "", [](Call& c) { return with_markup(input_text(c), true); }},
    {"string", "", [](Call& c) { return with_markup(input_text(c), c.self.is_markup); }},
    {"title", "", case_filter<Case::kWords>},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", as_json},
    {"trim", "chars?", trimmed},
    {"upper", "", case_filter<Case::kUpper>},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_in(kFilters, name);
  return filter ? filter : find_list_filter(name);
}

}  // namespace kinglet::text::jinja
