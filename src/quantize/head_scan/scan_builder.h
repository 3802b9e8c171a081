// Quantizes an LM head to the 2-bit scan of tensor/head_scan.h.
#pragma once

#include <vector>

#include "base/workers.h"
#include "tensor/head_scan.h"

namespace kinglet::quantize {

class BuiltScan {
 public:
  // `inputs` are `count` typical inputs of the head.
  BuiltScan(const kernels::Kernels& path, Workers& workers, const tensor::Matrix& head, tensor::Rows inputs,
            int count);

  tensor::HeadScan view() const;

 private:
  void pack_panel(const kernels::Kernels& path, const tensor::Matrix& head, int panel,
                  std::span<const float> mean_row);

  tensor::Matrix shape_;
  std::vector<std::uint8_t> panels_;
  std::vector<float> multiplier_;
  std::vector<float> offsets_;
  std::vector<float> biases_;
};

}  // namespace kinglet::quantize
