#include "tensor/panel_writer.h"

#include <cstring>

namespace kinglet::tensor {

using kernels::kUnitBytes;
using kernels::kUnitColumns;
using kernels::Width;

void write_row(Width width, int row, int columns, float scale, const std::uint8_t* codes,
               const std::uint8_t* group_bytes, std::uint8_t* panel) {
  std::memcpy(panel + row * sizeof scale, &scale, sizeof scale);
  std::uint8_t* lane = panel + kernels::codes_offset(width, columns) + row * kUnitColumns;
  const auto read = [&] {
    std::uint32_t four = 0;
    std::memcpy(&four, codes, sizeof four);
    codes += sizeof four;
    return four;
  };
  const auto write = [&](std::uint32_t four) {
    std::memcpy(lane, &four, sizeof four);
    lane += kUnitBytes;
  };
  const std::uint8_t* const end = codes + columns;
  if (width == Width::k4) {
    for (int group = 0; group < columns / kernels::kGroupColumns; ++group) {
      panel[kernels::kRowScaleBytes + group / 2 * kernels::kPairBytes + row * 2 + group % 2] =
          group_bytes[group];
    }
    while (codes != end) {
      const std::uint32_t low = read();
      write(low | read() << 4);
    }
  } else if (width == Width::k6) {
    while (codes != end) {
      const std::uint32_t quads[4] = {read(), read(), read(), read()};
      for (int unit = 0; unit < 3; ++unit) write(quads[unit] | (quads[3] << (2 + 2 * unit) & 0xC0C0C0C0));
    }
  } else {
    while (codes != end) write(read());
  }
}

}  // namespace kinglet::tensor
