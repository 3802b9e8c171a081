// The scalar reference for the integer kernels, written for clarity. Every other path must give these sums.
#include "kernels/kernels.h"
#include "kernels/reference/floats.h"
#include "kernels/reference/training.h"

namespace kinglet::kernels {

namespace {

int code_of_5(const std::uint8_t* lane, int quad) {
  const auto unit = [&](int index) { return lane[(quad / 8 * 5 + index) * kUnitBytes]; };
  const int quad_in_group = quad % 8;
  if (quad_in_group < 5) return unit(quad_in_group) & 31;
  const int low =
      quad_in_group < 7 ? unit(quad_in_group - 2) >> 6 : (unit(3) >> 5 & 1) << 1 | (unit(4) >> 5 & 1);
  return (unit(quad_in_group - 5) >> 5) << 2 | low;
}

}  // namespace

int reference::weight_at(BitWidth bits, const std::uint8_t* panel, int row, int column, int columns) {
  const std::uint8_t* lane = panel + codes_offset(bits, columns) + row * kUnitColumns + column % kUnitColumns;
  const int quad = column / kUnitColumns;
  if (is_grouped(bits)) {
    const int code =
        bits == BitWidth::k4 ? lane[quad / 2 * kUnitBytes] >> (quad % 2 * 4) & 15 : code_of_5(lane, quad);
    const int group = column / kGroupColumns;
    const int group_byte = panel[kRowScaleBytes + group / 2 * kPairBytes + row * 2 + group % 2];
    return (code - (group_byte >> step_bits(bits))) * (group_byte & largest_step(bits));
  }
  if (bits == BitWidth::k2) return 2 * (lane[quad / 4 * kUnitBytes] >> (quad % 4 * 2) & 3) - kZeroOf2;
  if (bits == BitWidth::k6) {
    const std::uint8_t* units = lane + quad / 4 * 3 * kUnitBytes;
    if (quad % 4 < 3) return (units[quad % 4 * kUnitBytes] & 63) - kZeroOf6;
    return ((units[0] >> 6) << 4 | (units[kUnitBytes] >> 6) << 2 | units[2 * kUnitBytes] >> 6) - kZeroOf6;
  }
  return static_cast<std::int8_t>(lane[quad * kUnitBytes]);
}

namespace {

template <BitWidth kWidth>
void multiply(const Panels& weights, const Activations& inputs, std::int32_t* out, void* scratch) {
  static_assert(kMaxColumns <= kScratchBytes);
  auto* unpacked = static_cast<std::int8_t*>(scratch);
  const int rows = weights.count * kPanelRows;
  for (int row = 0; row < rows; ++row) {
    unpack_row(kWidth, weights.data + row / kPanelRows * weights.stride, row % kPanelRows, weights.columns,
               unpacked);
    for (int token = 0; token < inputs.tokens; ++token) {
      const std::int8_t* input = inputs.values + token * inputs.stride;
      std::int32_t sum = 0;
      for (int column = 0; column < weights.columns; ++column) sum += unpacked[column] * input[column];
      out[token * rows + row] = sum;
    }
  }
}

void multiply_block(const BlockProduct& product) {
  const int rows = product.panels * kPanelRows;
  for (int input = 0; input < product.count; ++input) {
    for (int row = 0; row < rows; ++row) {
      std::int32_t sum = 0;
      for (int column = 0; column < product.columns; ++column) {
        sum += product.block[byte_index(row, column, product.columns)] *
               product.inputs[input * product.columns + column];
      }
      product.out[input * rows + row] = sum;
    }
  }
}

}  // namespace

void unpack_row(BitWidth bits, const std::uint8_t* panel, int row, int columns, std::int8_t* out) {
  for (int column = 0; column < columns; ++column) {
    out[column] = static_cast<std::int8_t>(reference::weight_at(bits, panel, row, column, columns));
  }
}

const Kernels kReference = {
    .name = "reference",
    .floats = &reference::kFloats,
    .multiply_2 = multiply<BitWidth::k2>,
    .multiply_4 = multiply<BitWidth::k4>,
    .multiply_5 = multiply<BitWidth::k5>,
    .multiply_6 = multiply<BitWidth::k6>,
    .multiply_8 = multiply<BitWidth::k8>,
    .interleaves = false,
    .pair_up = nullptr,
    .multiply_keys = multiply_block,
    .multiply_values = multiply_block,
};

}  // namespace kinglet::kernels
