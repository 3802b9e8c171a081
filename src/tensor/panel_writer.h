// Puts rounded weights into the order of kernels/layout.h.
#pragma once

#include <cstdint>

#include "kernels/kernels.h"

namespace kinglet::tensor {

// One row of a panel whose bytes start as zeros. `codes` holds a padded row of them, as the layout defines
// them for this width; `group_bytes` is for a width that has groups.
void write_row(kernels::BitWidth width, int row, int columns, float scale, const std::uint8_t* codes,
               const std::uint8_t* group_bytes, std::uint8_t* panel);

// Rotates `floats` in place, and writes them as a row of an 8-bit panel, with no search for a scale. `ones`
// and `floats` have the padded `columns`, and `scratch` as many bytes and a sixteenth more.
void quantize_into_row(const kernels::Kernels& path, float* floats, const float* ones, int row, int columns,
                       std::int8_t* scratch, std::uint8_t* panel);

}  // namespace kinglet::tensor
