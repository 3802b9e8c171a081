// Matches the JSON numbers between two bounds, a byte at a time. A prefix is accepted only if it can be
// completed to a number in range.
#pragma once

#include <array>
#include <cstdint>

namespace kinglet::text::grammar {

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
  NumberRange(double low, double high, bool is_integer);  // both bounds are inclusive

  bool is_empty() const { return !has_any(false) && !has_any(true); }
  // False if no number in range continues with `byte`, which leaves `prefix` invalid.
  bool advance(NumberPrefix& prefix, char byte) const;
  bool contains(const NumberPrefix& prefix) const;

 private:
  static constexpr int kMaxDecimals = 15;

  struct Span {
    std::int64_t first;
    std::int64_t last;
  };

  bool overlaps(bool is_negative, Span digits, int decimals) const;
  bool has_any(bool is_negative) const;
  bool can_grow(const NumberPrefix& prefix, int more_digits, int decimals) const;
  bool can_finish(const NumberPrefix& prefix) const;
  bool contains_with_exponent(const NumberPrefix& prefix, int exponent) const;
  bool add_digit(NumberPrefix& prefix, int digit) const;

  double low_;
  double high_;
  int max_decimals_;
  std::array<Span, kMaxDecimals + 1> spans_{};  // the signed digits that are in range, by decimals
};

}  // namespace kinglet::text::grammar
