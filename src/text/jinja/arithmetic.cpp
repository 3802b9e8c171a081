// Jinja's arithmetic and concatenation operators, with Python's semantics. Declared in operators.h.
#include <cmath>

#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace kinglet::text::jinja {
namespace {

void check_overflow(bool overflowed) {
  if (overflowed) refuse("an integer does not fit in 64 bits");
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

std::int64_t calculate_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  if (symbol == "+") {
    check_overflow(__builtin_add_overflow(left, right, &result));
  } else if (symbol == "-") {
    check_overflow(__builtin_sub_overflow(left, right, &result));
  } else if (symbol == "*") {
    check_overflow(__builtin_mul_overflow(left, right, &result));
  } else if (symbol == "**") {
    result = power(left, right);
  } else if (right == -1) {  // dividing the lowest integer by it would trap
    if (symbol == "//") check_overflow(__builtin_mul_overflow(left, right, &result));
  } else {
    // Python rounds a quotient down, where C++ rounds towards zero.
    const std::int64_t rounded_up = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = symbol == "//" ? left / right - rounded_up : left % right + rounded_up * right;
  }
  return result;
}

double calculate_floats(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol[0] == '/' || symbol == "%") && !right.truthy()) refuse("division by zero");
  if (left.is_integral() && right.is_integral() && symbol != "/" && (symbol != "**" || right.integer >= 0)) {
    return Value(calculate_integers(symbol, left.integer, right.integer));
  }
  return Value(calculate_floats(symbol, left.as_real(), right.as_real()));
}

Value add_strings(Heap& heap, const Value& left, const Value& right) {
  if (!left.is_markup && !right.is_markup) return concatenate(heap, left.text, right.text);
  Value sum = concatenate(heap, escape_html(heap, left).text, escape_html(heap, right).text);
  sum.is_markup = true;
  return sum;
}

Value add_lists(Heap& heap, Value left, List right) {
  for (const Value item : right) heap.push(left.list, item);
  return left;
}

bool is_repeatable(const Value& value) { return value.is(Kind::kString) || value.is_list_or_tuple(); }

Value repeat(Heap& heap, const Value& value, std::int64_t times) {
  if (!value.truthy()) return value;
  if (value.is(Kind::kString)) {
    TextBuilder out(heap);
    for (; times > 0; --times) out.append(value.text);
    return out.text();
  }
  Value repeated(value.kind, {});
  for (; times > 0; --times) repeated = add_lists(heap, repeated, value.list);
  return repeated;
}

}  // namespace

Value calculate(Heap& heap, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return concatenate(heap, to_text(heap, left), to_text(heap, right));
  if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
  if (symbol == "+" && left.kind == right.kind) {
    if (left.is(Kind::kString)) return add_strings(heap, left, right);
    if (left.is_list_or_tuple()) return add_lists(heap, left, right.list);
  }
  if (symbol == "*" && is_repeatable(left) && right.is_integral()) return repeat(heap, left, right.integer);
  if (symbol == "*" && left.is_integral() && is_repeatable(right)) return repeat(heap, right, left.integer);
  if (symbol == "%" && left.is(Kind::kString)) return format_percent(heap, left.text, right);
  refuse("cannot apply '{}' to {} and {}", symbol, left.describe(), right.describe());
}

Value negate(const Value& value) {
  return value.is_integral() ? Value(calculate_integers("-", 0, value.integer)) : Value(-value.as_real());
}

}  // namespace kinglet::text::jinja
