// Quantizes an LM head to the 2-bit scan of head_scan.h.
#pragma once

#include <vector>

#include "base/workers.h"
#include "tensor/head_scan.h"

namespace kinglet::tensor {

class BuiltScan {
 public:
  // `inputs` are `count` typical inputs of the head.
  BuiltScan(const kernels::Kernels& path, Workers& workers, const Matrix& head, Rows inputs,
            int count);

  HeadScan view() const;

 private:
  void scan_panel(const kernels::Kernels& path, const Matrix& head, int panel,
                  std::span<const float> mean_row);

  Matrix shape_;
  std::vector<std::uint8_t> panels_;
  std::vector<float> multiplier_;
  std::vector<float> offsets_;
  std::vector<float> biases_;
};

}  // namespace kinglet::tensor
