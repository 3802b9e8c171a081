#include "text/grammar/number_range.h"

#include <algorithm>
#include <cmath>

namespace kinglet::text::grammar {
namespace {

using Part = Numeral::Part;

constexpr int kMaxDigits = 18;
constexpr auto kTens = [] {
  std::array<std::int64_t, kMaxDigits + 1> tens = {1};
  for (int i = 1; i <= kMaxDigits; ++i) tens[i] = 10 * tens[i - 1];
  return tens;
}();
constexpr std::int64_t kLargest = kTens[kMaxDigits] - 1;

double value_of(std::int64_t digits, int decimals) {
  return static_cast<double>(digits) / static_cast<double>(kTens[decimals]);
}

// The smallest digits in [-limit, limit] whose value is at least `bound`, or limit + 1 if there are none.
std::int64_t first_from(double bound, int decimals, std::int64_t most) {
  std::int64_t first = -most;
  for (std::int64_t end = most + 1; first < end;) {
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

NumberRange::NumberRange(double low, double high, bool is_whole)
    : low_(low), high_(high), max_decimals_(is_whole ? 0 : kMaxDecimals) {
  for (int decimals = 0; decimals <= max_decimals_; ++decimals) {
    const std::int64_t most = decimals == 0 ? kLargest : kTens[kMaxDecimals] - 1;
    spans_[decimals] = {first_from(low, decimals, most), -first_from(-high, decimals, most)};
  }
}

bool NumberRange::overlaps(bool is_negative, Span digits, int decimals) const {
  if (is_negative) digits = {-digits.last, -std::max<std::int64_t>(digits.first, 1)};  // there is no -0
  return std::max(digits.first, spans_[decimals].first) <= std::min(digits.last, spans_[decimals].last);
}

bool NumberRange::has_any(bool is_negative) const {
  for (int decimals = 0; decimals <= max_decimals_; ++decimals) {
    if (overlaps(is_negative, {0, kLargest}, decimals)) return true;
  }
  return false;
}

bool NumberRange::can_grow(const Numeral& numeral, int more_digits, int decimals) const {
  if (more_digits > kMaxDigits || numeral.digits >= kTens[kMaxDigits - more_digits]) return false;
  const std::int64_t first = numeral.digits * kTens[more_digits];
  return overlaps(numeral.is_negative, {first, first + kTens[more_digits] - 1}, decimals);
}

bool NumberRange::can_finish(const Numeral& numeral) const {
  const bool is_whole = numeral.part == Part::kWhole;
  const int min_decimals = is_whole ? 0 : std::max<int>(numeral.decimals, 1);
  const int max_before_point = is_whole && numeral.digits > 0 ? kMaxDigits : 0;
  for (int before_point = 0; before_point <= max_before_point; ++before_point) {
    for (int decimals = min_decimals; decimals <= max_decimals_; ++decimals) {
      if (can_grow(numeral, before_point + decimals - numeral.decimals, decimals)) return true;
    }
  }
  return false;
}

// An exponent only ever follows a number that is in range without it.
bool NumberRange::holds_with_power(const Numeral& numeral, int power) const {
  const double size = value_of(numeral.digits, numeral.decimals) * std::pow(10.0, numeral.power_sign * power);
  const double value = numeral.is_negative ? -size : size;
  const double doubt = size * 1e-12;
  return power == 0 || (value - doubt >= low_ && value + doubt <= high_);
}

bool NumberRange::add_digit(Numeral& numeral, int digit) const {
  if (numeral.part == Part::kEnd) return false;
  if (numeral.part >= Part::kMark) {
    numeral.part = numeral.part == Part::kPower ? Part::kEnd : Part::kPower;
    numeral.power = static_cast<std::int8_t>(10 * numeral.power + digit);
    for (int next = 0; next < 10 && numeral.part == Part::kPower; ++next) {
      if (holds_with_power(numeral, 10 * numeral.power + next)) return true;
    }
    return holds(numeral);
  }
  if (numeral.digits > kLargest / 10 || (numeral.part == Part::kWhole && numeral.digits == 0)) return false;
  numeral.digits = 10 * numeral.digits + digit;
  numeral.part = numeral.part >= Part::kPoint ? Part::kFraction : Part::kWhole;
  if (numeral.part == Part::kFraction) ++numeral.decimals;
  return can_finish(numeral);
}

bool NumberRange::advance(Numeral& numeral, char byte) const {
  if (byte >= '0' && byte <= '9') return add_digit(numeral, byte - '0');
  if (byte == '-' && numeral.part == Part::kNone) {
    numeral = {.part = Part::kSign, .is_negative = true};
    return has_any(true);
  }
  if (byte == '.' && numeral.part == Part::kWhole) {
    numeral.part = Part::kPoint;
    return can_finish(numeral);
  }
  if ((byte == 'e' || byte == 'E') && max_decimals_ > 0 && numeral.part < Part::kMark && holds(numeral)) {
    numeral.part = Part::kMark;
    return true;
  }
  if ((byte != '-' && byte != '+') || numeral.part != Part::kMark) return false;
  numeral.part = Part::kPowerSign;
  numeral.power_sign = byte == '-' ? -1 : 1;
  return true;
}

bool NumberRange::holds(const Numeral& numeral) const {
  if (numeral.part >= Part::kPower) return holds_with_power(numeral, numeral.power);
  return (numeral.part == Part::kWhole || numeral.part == Part::kFraction) &&
         can_grow(numeral, 0, numeral.decimals);
}

}  // namespace kinglet::text::grammar
