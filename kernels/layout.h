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
constexpr int kGroupColumns = 32;  // share a Hadamard block and, at 4 and 5 bits, a group byte
constexpr int kPairColumns = 64;   // integer matrices are padded with zeros to whole pairs of groups

// At every integer bit width, a matrix is exactly int8 weights in [-127, 127], times one float scale for each
// row. A panel opens with its 16 scales.
//
// k2: one unit for each 16 columns, with the first four in the lowest two bits. weight = 2 * code - 3.
// k4: then the group bytes as [pair of groups][row][2], padded to whole units, then one unit for each 8
//     columns, with the first four in the low nibbles. weight = (code - zero) * step, where a group byte is
//     zero << 4 | step.
// k5: then group bytes as for k4, but of zero << 3 | step, then five units for each 32 columns. Their low 5
//     bits are the codes of the first five quads of columns. Their top bits make up those of the other three,
//     highest first: 3 from unit 0 and 2 from unit 3; 3 from unit 1 and 2 from unit 4; 3 from unit 2, then
//     bit 5 of unit 3 and that of unit 4.
// k6: three units for each 16 columns. Their low 6 bits are the codes of columns 0-3, 4-7 and 8-11. Their top
//     2 bits, the first unit's highest, make up those of columns 12-15. weight = code - 32.
// k8: one unit for each 4 columns, of signed bytes.
// kF32: [column][row] floats, with no scales and no padding of columns.
enum class BitWidth : std::uint8_t { k2 = 2, k4 = 4, k5 = 5, k6 = 6, k8 = 8, kF32 = 32 };

constexpr std::size_t kRowScaleBytes = kPanelRows * sizeof(float);
constexpr std::size_t kPairBytes = 2 * kPanelRows;  // the group bytes of one pair
constexpr int kZeroOf2 = 3;                         // of a doubled code
constexpr int kZeroOf6 = 32;

static constexpr int round_up(int count, int step) { return (count + step - 1) / step * step; }

static constexpr bool is_grouped(BitWidth bits) { return bits == BitWidth::k4 || bits == BitWidth::k5; }

// For a bit width without groups.
static constexpr int zero_point(BitWidth bits) {
  return bits == BitWidth::k2 ? kZeroOf2 : bits == BitWidth::k6 ? kZeroOf6 : 0;
}

// How many of a group byte's low bits hold its step.
static constexpr int step_bits(BitWidth bits) { return 8 - static_cast<int>(bits); }
static constexpr int largest_step(BitWidth bits) { return (1 << step_bits(bits)) - 1; }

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
  return static_cast<std::size_t>(columns) * (kPanelRows / 8) * static_cast<std::size_t>(bits);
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
