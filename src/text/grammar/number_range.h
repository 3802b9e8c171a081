// Matches the JSON numbers between two bounds, a byte at a time. A prefix is accepted only if it can be
// completed to a number in range.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/function_ref.h"

namespace kinglet::text::grammar {

// digits / 10^decimals, with at most 15 of each.
struct Decimal {
  std::int64_t digits;
  int decimals;
};

std::optional<Decimal> decimal_of(
    double value);  // the shortest that parses to `value`, which is not negative
std::optional<Decimal> common_multiple(Decimal left, Decimal right);
// A number with that many decimals is a multiple of `step` if its digits are a multiple of this.
std::int64_t step_of(Decimal step, int decimals);

// The part of a number read so far.
struct NumberPrefix {
  enum class Part : std::uint8_t {
    kNone,
    kSign,
    kIntegerPart,
    kPoint,
    kFraction,
    kExponentMark,
    kExponentSign,
    kExponent,
    kEnd
  };

  std::int64_t digits = 0;  // on both sides of the point
  Part part = Part::kNone;
  bool is_negative = false;
  std::int8_t decimals = 0;
  std::int8_t exponent_sign = 1;
  std::int8_t exponent = 0;
};

// Integers have up to 18 digits, and so fit in 64 bits. Other numbers have up to 15, and so compare here
// exactly as they will once parsed to doubles.
class NumberRange {
 public:
  // Both bounds are inclusive. With a `step`, only its multiples are in range, and none has an exponent.
  NumberRange(double low, double high, bool is_integer, std::optional<Decimal> step = {});

  bool is_empty() const { return !has_any(false) && !has_any(true); }
  // False if no number in range continues with `byte`, which leaves `prefix` invalid.
  bool advance(NumberPrefix& prefix, char byte) const;
  bool contains(const NumberPrefix& prefix) const;
  // Whether `is_wanted` is true for an integer in range that starts with `prefix`. It stops at the first.
  bool find_integer(const NumberPrefix& prefix, FunctionRef<bool(std::uint64_t)> is_wanted) const;

 private:
  static constexpr int kMaxDecimals = 15;

  struct Span {
    std::int64_t first;
    std::int64_t last;
  };

  Span in_range(bool is_negative, Span digits,
                int decimals) const;  // signed; its first is a multiple of the step
  bool overlaps(bool is_negative, Span digits, int decimals) const;
  bool has_any(bool is_negative) const;
  bool can_grow(const NumberPrefix& prefix, int more_digits, int decimals) const;
  bool can_finish(const NumberPrefix& prefix) const;
  bool contains_with_exponent(const NumberPrefix& prefix, int exponent) const;
  bool add_digit(NumberPrefix& prefix, int digit) const;

  double low_;
  double high_;
  int max_decimals_;
  bool has_step_;
  std::array<std::int64_t, kMaxDecimals + 1> steps_{};
  std::array<Span, kMaxDecimals + 1> spans_{};  // the signed digits that are in range, by decimals
};

}  // namespace kinglet::text::grammar
