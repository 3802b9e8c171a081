// Writes quantized weights in the layout of kernels/layout.h.
#pragma once

#include <cstdint>

#include "kernels/kernels.h"

namespace kinglet::tensor {

// Writes one row of a zero-initialized panel. `codes` holds a padded row of codes, as the layout defines them
// for this bit width; `group_bytes` is used only at bit widths that have groups.
void write_row(kernels::BitWidth bits, int row, int columns, float scale, const std::uint8_t* codes,
               const std::uint8_t* group_bytes, std::uint8_t* panel);

// Applies the Hadamard rotation to `floats` in place, and writes them as a row of an 8-bit panel, with an
// absmax scale. `ones` and `floats` have the padded `columns`, and `scratch` as many bytes and a sixteenth
// more.
void quantize_into_row(const kernels::Kernels& path, float* floats, const float* ones, int row, int columns,
                       std::int8_t* scratch, std::uint8_t* panel);

}  // namespace kinglet::tensor
