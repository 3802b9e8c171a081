#include "text/grammar/number_range.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kinglet::text::grammar {
namespace {

using Part = NumberPrefix::Part;

constexpr int kMaxDigits = 18;
constexpr int kMaxExactDigits = 15;
constexpr auto kPowersOfTen = [] {
  std::array<std::int64_t, kMaxDigits + 1> tens = {1};
  for (int i = 1; i <= kMaxDigits; ++i) tens[i] = 10 * tens[i - 1];
  return tens;
}();
constexpr std::int64_t kLargest = kPowersOfTen[kMaxDigits] - 1;

double value_of(std::int64_t digits, int decimals) {
  return static_cast<double>(digits) / static_cast<double>(kPowersOfTen[decimals]);
}

// The smallest digits in [-limit, limit] whose value is at least `bound`, or limit + 1 if there are none.
std::int64_t first_at_least(double bound, int decimals, std::int64_t limit) {
  std::int64_t first = -limit;
  for (std::int64_t end = limit + 1; first < end;) {
    const std::int64_t middle = first + (end - first) / 2;
    if (value_of(middle, decimals) >= bound) {
      end = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

}  // namespace

std::optional<Decimal> decimal_of(double value) {
  for (int decimals = 0; decimals <= kMaxExactDigits; ++decimals) {
    const double digits = std::round(value * static_cast<double>(kPowersOfTen[decimals]));
    if (digits >= static_cast<double>(kPowersOfTen[kMaxExactDigits])) break;
    if (value_of(static_cast<std::int64_t>(digits), decimals) == value)
      return Decimal{static_cast<std::int64_t>(digits), decimals};
  }
  return {};
}

std::int64_t step_of(Decimal step, int decimals) {
  if (decimals < step.decimals)
    return step.digits / std::gcd(step.digits, kPowersOfTen[step.decimals - decimals]);
  const std::int64_t factor = kPowersOfTen[decimals - step.decimals];
  return step.digits > kLargest / factor ? kLargest + 1 : step.digits * factor;  // then only 0 is a multiple
}

std::optional<Decimal> common_multiple(Decimal left, Decimal right) {
  const int decimals = std::max(left.decimals, right.decimals);
  const std::int64_t first = step_of(left, decimals);
  const std::int64_t second = step_of(right, decimals);
  if (first / std::gcd(first, second) >= kPowersOfTen[kMaxExactDigits] / second) return {};
  return Decimal{std::lcm(first, second), decimals};
}

NumberRange::NumberRange(double low, double high, bool is_integer, std::optional<Decimal> step)
    : low_(low),
      high_(high),
      max_decimals_(is_integer ? 0
                    : step     ? std::max(step->decimals, 2)
                               : kMaxDecimals),
      has_step_(step) {
  for (int decimals = 0; decimals <= max_decimals_; ++decimals) {
    // Validators divide in doubles, so a multiple must be exact in one.
    const std::int64_t limit = decimals == 0 && !step ? kLargest : kPowersOfTen[kMaxDecimals] - 1;
    spans_[decimals] = {first_at_least(low, decimals, limit), -first_at_least(-high, decimals, limit)};
    steps_[decimals] = step ? step_of(*step, decimals) : 1;
  }
}

NumberRange::Span NumberRange::in_range(bool is_negative, Span digits, int decimals) const {
  if (is_negative) digits = {-digits.last, -std::max<std::int64_t>(digits.first, 1)};  // there is no -0
  const std::int64_t first = std::max(digits.first, spans_[decimals].first);
  const std::int64_t step = steps_[decimals];
  return {has_step_ ? first + (step - first % step) % step : first,
          std::min(digits.last, spans_[decimals].last)};
}

bool NumberRange::overlaps(bool is_negative, Span digits, int decimals) const {
  const Span own = in_range(is_negative, digits, decimals);
  return own.first <= own.last;
}

bool NumberRange::find_integer(const NumberPrefix& prefix, FunctionRef<bool(std::uint64_t)> is_wanted) const {
  const auto find_in = [&](bool is_negative, Span digits) {
    for (Span own = in_range(is_negative, digits, 0); own.first <= own.last; own.first += steps_[0]) {
      if (is_wanted(own.first)) return true;
    }
    return false;
  };
  if (prefix.part != Part::kIntegerPart)
    return find_in(true, {0, kLargest}) || (!prefix.is_negative && find_in(false, {0, kLargest}));
  for (int more = 0;
       more < (prefix.digits == 0 ? 1 : kMaxDigits) && prefix.digits < kPowersOfTen[kMaxDigits - more];
       ++more) {
    const std::int64_t first = prefix.digits * kPowersOfTen[more];
    if (find_in(prefix.is_negative, {first, first + kPowersOfTen[more] - 1})) return true;
  }
  return false;
}

bool NumberRange::has_any(bool is_negative) const {
  for (int decimals = 0; decimals <= max_decimals_; ++decimals) {
    if (overlaps(is_negative, {0, kLargest}, decimals)) return true;
  }
  return false;
}

bool NumberRange::can_grow(const NumberPrefix& prefix, int more_digits, int decimals) const {
  if (more_digits > kMaxDigits || prefix.digits >= kPowersOfTen[kMaxDigits - more_digits]) return false;
  const std::int64_t first = prefix.digits * kPowersOfTen[more_digits];
  return overlaps(prefix.is_negative, {first, first + kPowersOfTen[more_digits] - 1}, decimals);
}

bool NumberRange::can_finish(const NumberPrefix& prefix) const {
  const bool is_integer = prefix.part == Part::kIntegerPart;
  const int min_decimals = is_integer ? 0 : std::max<int>(prefix.decimals, 1);
  const int max_before_point = is_integer && prefix.digits > 0 ? kMaxDigits : 0;
  for (int before_point = 0; before_point <= max_before_point; ++before_point) {
    for (int decimals = min_decimals; decimals <= max_decimals_; ++decimals) {
      if (can_grow(prefix, before_point + decimals - prefix.decimals, decimals)) return true;
    }
  }
  return false;
}

// An exponent only ever follows a number that is in range without it.
bool NumberRange::contains_with_exponent(const NumberPrefix& prefix, int exponent) const {
  const double magnitude =
      value_of(prefix.digits, prefix.decimals) * std::pow(10.0, prefix.exponent_sign * exponent);
  const double value = prefix.is_negative ? -magnitude : magnitude;
  const double tolerance = magnitude * 1e-12;
  return exponent == 0 || (value - tolerance >= low_ && value + tolerance <= high_);
}

bool NumberRange::add_digit(NumberPrefix& prefix, int digit) const {
  if (prefix.part == Part::kEnd) return false;
  if (prefix.part >= Part::kExponentMark) {
    prefix.part = prefix.part == Part::kExponent ? Part::kEnd : Part::kExponent;
    prefix.exponent = static_cast<std::int8_t>(10 * prefix.exponent + digit);
    for (int next = 0; next < 10 && prefix.part == Part::kExponent; ++next) {
      if (contains_with_exponent(prefix, 10 * prefix.exponent + next)) return true;
    }
    return contains(prefix);
  }
  if (prefix.digits > kLargest / 10 || (prefix.part == Part::kIntegerPart && prefix.digits == 0))
    return false;
  prefix.digits = 10 * prefix.digits + digit;
  prefix.part = prefix.part >= Part::kPoint ? Part::kFraction : Part::kIntegerPart;
  if (prefix.part == Part::kFraction) ++prefix.decimals;
  return can_finish(prefix);
}

bool NumberRange::advance(NumberPrefix& prefix, char byte) const {
  if (byte >= '0' && byte <= '9') return add_digit(prefix, byte - '0');
  if (byte == '-' && prefix.part == Part::kNone) {
    prefix = {.part = Part::kSign, .is_negative = true};
    return has_any(true);
  }
  if (byte == '.' && prefix.part == Part::kIntegerPart) {
    prefix.part = Part::kPoint;
    return can_finish(prefix);
  }
  if ((byte == 'e' || byte == 'E') && max_decimals_ > 0 && !has_step_ && prefix.part < Part::kExponentMark &&
      contains(prefix)) {
    prefix.part = Part::kExponentMark;
    return true;
  }
  if ((byte != '-' && byte != '+') || prefix.part != Part::kExponentMark) return false;
  prefix.part = Part::kExponentSign;
  prefix.exponent_sign = byte == '-' ? -1 : 1;
  return true;
}

bool NumberRange::contains(const NumberPrefix& prefix) const {
  if (prefix.part >= Part::kExponent) return contains_with_exponent(prefix, prefix.exponent);
  return (prefix.part == Part::kIntegerPart || prefix.part == Part::kFraction) &&
         can_grow(prefix, 0, prefix.decimals);
}

}  // namespace kinglet::text::grammar
