// Puts rounded weights into the order of kernels/layout.h.
#pragma once

#include <cstdint>

#include "kernels/layout.h"

namespace kinglet::tensor {

// One row of a panel whose bytes start as zeros. `codes` holds a padded row of them, as the layout defines
// them for this width; `group_bytes` is for 4 bits only.
void write_row(kernels::Width width, int row, int columns, float scale, const std::uint8_t* codes,
               const std::uint8_t* group_bytes, std::uint8_t* panel);

}  // namespace kinglet::tensor
