// The table of traits for the weights' quantization types. kernels/layout.h defines their bytes.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "kernels/kernels.h"

namespace kinglet::tensor {

struct QuantType {
  kernels::BitWidth bits;
  std::string_view name;  // as a value of PackOptions::bits
  // The LM head's type under that name. At 4 bits the head would add 50% to the error of all other matrices.
  kernels::BitWidth head;
  kernels::MatmulKernel kernels::Kernels::* matmul = nullptr;  // null for f32
  // For integer types without groups: the range of the levels, and the step of the search for a row's scale.
  int low = 0;
  int high = 0;
  float clip_step = 0;
};

// By rising size.
inline constexpr std::array kQuantTypes = [] {
  using enum kernels::BitWidth;
  using kernels::Kernels;
  return std::to_array<QuantType>({
      {k4, "4", k6, &Kernels::multiply_4},
      {k5, "5", k6, &Kernels::multiply_5},
      {k6, "6", k6, &Kernels::multiply_6, -kernels::kZeroOf6, kernels::kZeroOf6 - 1, 0.015F},
      {k8, "8", k8, &Kernels::multiply_8, -127, 127, 0.004F},
      {kF32, "f32", kF32},
  });
}();

inline constexpr std::span kIntegerTypes = std::span(kQuantTypes).first<kQuantTypes.size() - 1>();

constexpr std::size_t index_of(kernels::BitWidth bits) {
  return std::ranges::find(kQuantTypes, bits, &QuantType::bits) - kQuantTypes.begin();
}

// Only for a HeadScan: it is too coarse for a model's weights.
inline constexpr QuantType kScanType = {kernels::BitWidth::k2, "2", kernels::BitWidth::k2,
                                        &kernels::Kernels::multiply_2};

constexpr const QuantType& traits_of(kernels::BitWidth bits) {
  return bits == kScanType.bits ? kScanType : kQuantTypes[index_of(bits)];
}

}  // namespace kinglet::tensor
