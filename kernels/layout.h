// Memory layout of weights. One layout serves every CPU, so files are used as they are mapped.
//
// Rows come in panels of 16. A unit is 64 bytes: the panel's 16 rows by 4 columns, a row to each 32-bit lane.
// Kernels broadcast four activations (a quad of columns) against a unit, and so never sum across lanes.
//
// The functions here are static, because an inline function compiled with one path's flags could be the copy
// that the linker keeps for all.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kinglet::kernels {

constexpr int kPanelRows = 16;
constexpr int kUnitColumns = 4;
constexpr int kUnitBytes = 64;
constexpr int kGroupColumns = 32;  // share a group byte
constexpr int kPairColumns = 64;   // integer matrices are padded with zeros to whole pairs of groups

// At every integer bit width, a matrix is exactly int8 weights, times one float scale for each row. A panel
// opens with its 16 scales. From 3 to 6 bits, the group bytes follow as [pair of groups][row][2], padded to
// whole units, and weight = code * step - offset: see group_step() and group_offset(). Then come the codes.
//
// k2: one unit for each 16 columns, with the first four in the lowest two bits. weight = 2 * code - 3.
// k3: three units for each 32 columns. Their low 3 bits are the codes of the first three quads of columns,
//     and their top 3 bits those of the last three. Bits 3 and 4 of units 0 and 1 are the low bits of the
//     fourth and the fifth quad, whose top bits are bits 3 and 4 of unit 2.
// k4: one unit for each 8 columns, with the first four in the low nibbles.
// k5: five units for each 32 columns. Their low 5 bits are the codes of the first five quads of columns.
//     Their top bits make up those of the other three, highest first: 3 from unit 0 and 2 from unit 3; 3 from
//     unit 1 and 2 from unit 4; 3 from unit 2, then bit 5 of unit 3 and that of unit 4.
// k6: three units for each 16 columns. Their low 6 bits are the codes of columns 0-3, 4-7 and 8-11. Their top
//     2 bits, the first unit's highest, make up those of columns 12-15.
// k8: one unit for each 4 columns, of signed bytes.
// kF32: [column][row] floats, with no scales and no padding of columns.
//
// A value is a file's tag for the type.
enum class BitWidth : std::uint8_t {
  k2 = 2,
  k3 = 16 + 3,
  k4 = 16 + 4,
  k5 = 16 + 5,
  k6 = 16 + 6,
  k8 = 8,
  kF32 = 32,
  // The same codes with a zero point, so that one of them is exactly 0.
  k2ZeroPoint = 16 + 2,  // weight = 2 * code - 4
  k4ZeroPoint = 4,       // weight = (code - zero) * step, where a group byte is zero << 4 | step
  k5ZeroPoint = 5,       // the same, of zero << 3 | step
  k6ZeroPoint = 6,       // weight = code - 32, with no group bytes
};

constexpr std::size_t kRowScaleBytes = kPanelRows * sizeof(float);
constexpr std::size_t kPairBytes = 2 * kPanelRows;  // the group bytes of one pair

static constexpr int round_up(int count, int step) { return (count + step - 1) / step * step; }

static constexpr int code_bits(BitWidth bits) {
  return bits == BitWidth::kF32 ? 32 : static_cast<int>(bits) % 16;
}
static constexpr int largest_code(BitWidth bits) { return (1 << code_bits(bits)) - 1; }

static constexpr bool is_grouped(BitWidth bits) {
  return code_bits(bits) >= 3 && code_bits(bits) <= 6 && bits != BitWidth::k6ZeroPoint;
}
static constexpr bool has_group_zero_points(BitWidth bits) {
  return bits == BitWidth::k4ZeroPoint || bits == BitWidth::k5ZeroPoint;
}

// For a type without groups. At 2 bits it comes off the doubled code.
static constexpr int fixed_offset(BitWidth bits) {
  if (code_bits(bits) == 2) return bits == BitWidth::k2 ? 3 : 4;
  return bits == BitWidth::k6ZeroPoint ? 32 : 0;
}

// A group byte's low bits hold its step. The others move the grid by less than a step at a time, which gives
// the quantizer many grids to choose from: that takes a seventh off the squared error of a zero point.
static constexpr int step_bits(BitWidth bits) { return code_bits(bits) <= 4 ? 4 : 3; }
static constexpr int step_mask(BitWidth bits) { return (1 << step_bits(bits)) - 1; }
constexpr int kOffsetShift = 3;
constexpr int kOffsetBias = 20;
static constexpr int offset_mask(BitWidth bits) { return (255 - step_mask(bits)) >> kOffsetShift; }

static constexpr int group_step(BitWidth bits, int byte) { return byte & step_mask(bits); }
static constexpr int group_offset(BitWidth bits, int byte) {
  if (has_group_zero_points(bits)) return (byte >> step_bits(bits)) * group_step(bits, byte);
  return (group_step(bits, byte) << (code_bits(bits) - 1)) + (byte >> kOffsetShift & offset_mask(bits)) -
         kOffsetBias;
}

static constexpr int padded_columns(BitWidth bits, int columns) {
  return bits == BitWidth::kF32 ? columns : round_up(columns, kPairColumns);
}

// The offset of the codes from a panel's start. `columns` is padded, here and below.
static constexpr std::size_t codes_offset(BitWidth bits, int columns) {
  if (bits == BitWidth::kF32) return 0;
  if (!is_grouped(bits)) return kRowScaleBytes;
  return kRowScaleBytes + static_cast<std::size_t>(round_up(columns / kPairColumns, 2)) * kPairBytes;
}

static constexpr std::size_t group_byte_index(int row, int group) {
  return kRowScaleBytes + static_cast<std::size_t>(group / 2) * kPairBytes +
         static_cast<std::size_t>(row * 2 + group % 2);
}

static constexpr std::size_t code_bytes(BitWidth bits, int columns) {
  return static_cast<std::size_t>(columns) * (kPanelRows / 8) * static_cast<std::size_t>(code_bits(bits));
}

static constexpr std::size_t panel_bytes(BitWidth bits, int columns) {
  return codes_offset(bits, columns) + code_bytes(bits, columns);
}

// The index of (row, column) in contiguous int8 panels that have no scales between them.
static constexpr std::size_t byte_index(int row, int column, int columns) {
  const auto unit = static_cast<std::size_t>(row / kPanelRows * columns + column) / kUnitColumns;
  return unit * kUnitBytes +
         static_cast<std::size_t>(row % kPanelRows * kUnitColumns + column % kUnitColumns);
}

static constexpr std::size_t float_index(int row, int column, int columns) {
  return static_cast<std::size_t>(row / kPanelRows * columns + column) * kPanelRows +
         static_cast<std::size_t>(row % kPanelRows);
}

}  // namespace kinglet::kernels
