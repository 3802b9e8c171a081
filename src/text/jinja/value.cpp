#include "text/jinja/value.h"

#include <cmath>

#include "text/utf8.h"

namespace kinglet::text::jinja {
namespace {

// Unsigned, since a range's span may exceed 63 bits even though each of its items fits.
std::int64_t advance(std::int64_t start, std::int64_t stride, std::uint64_t times) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(start) +
                                   static_cast<std::uint64_t>(stride) * times);
}

List entries(const Value& mapping) {
  if (mapping.is(Kind::kDict)) return mapping.list;
  return {.buffer = mapping.list.buffer, .size = mapping.list.buffer->size()};
}

}  // namespace

Value List::operator[](std::size_t index) const {
  const std::int64_t at = advance(start, stride, index);
  return buffer ? (*buffer)[static_cast<std::size_t>(at)] : Value(at);
}

List List::part(std::size_t first, std::size_t count, std::int64_t step) const {
  return {buffer, advance(start, stride, first), advance(0, stride, static_cast<std::uint64_t>(step)), count};
}

Value::Value(double number) : kind(Kind::kFloat), real(number) {
  if (!std::isfinite(number)) refuse("a float overflows or is not a number");
}

Value Value::undefined(Text name) {
  Value value(name);
  value.kind = Kind::kUndefined;
  return value;
}

bool Value::truthy() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return as_real() != 0;
  if (is(Kind::kString)) return text.size != 0;
  if (is_list_or_tuple() || is(Kind::kDict)) return list.size != 0;
  return true;
}

Text Value::as_text() const {
  if (!is(Kind::kString)) refuse("expected a string but got {}", describe());
  return text;
}

std::int64_t Value::as_integer() const {
  if (!is_integral()) refuse("expected an integer but got {}", describe());
  return integer;
}

double Value::as_real() const {
  if (!is_number()) refuse("expected a number but got {}", describe());
  return is(Kind::kFloat) ? real : static_cast<double>(integer);
}

List Value::keys() const {
  const List all = entries(*this);
  return all.part(0, all.size / 2, 2);
}

List Value::values() const {
  const List all = entries(*this);
  return all.part(1, all.size / 2, 2);
}

std::string Value::describe() const {
  static constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean",  "an integer",  "a float",
      "a string",           "a list", "a tuple",    "a generator", "a dict",
      "a namespace",        "a loop", "a function", "a macro"};
  if (is(Kind::kUndefined) && text.size != 0) return fmt::format("the undefined '{}'", excerpt(text.bytes()));
  return kNames[static_cast<std::size_t>(kind)];
}

std::string excerpt(std::string_view text, std::size_t limit) {
  const std::size_t end = character_start(text, limit);
  std::string line(text.substr(0, end));
  for (char& byte : line) {
    if (static_cast<unsigned char>(byte) < ' ') byte = ' ';
  }
  return end < text.size() ? line + "..." : line;
}

}  // namespace kinglet::text::jinja
