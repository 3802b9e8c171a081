// A draft head's float weights (or gradients, or momentum), and the statistics that standardize its states.
#pragma once

#include <vector>

#include "speculative/hidden_states.h"
#include "speculative/shape.h"
#include "train/compute/gemm.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::train {

// The matrices by speculative::Part, and then the output's bias.
class Parameters {
 public:
  explicit Parameters(const speculative::Shape& shape);  // zeros
  static Parameters random_init(const speculative::Shape& shape, std::uint64_t seed);

  int matrices() const { return static_cast<int>(shapes_.size()); }
  MatrixView matrix(int part);
  std::span<float> bias() { return std::span(values).subspan(starts_.back()); }

  std::vector<float> values;

 private:
  std::vector<speculative::MatrixShape> shapes_;
  std::vector<std::size_t> starts_;
};

// Per-channel statistics of the hidden states, from the first replies. A draft head trains faster on
// standardized states, and its file keeps the standardization.
struct Statistics {
  Statistics(const kernels::Kernels& path, const speculative::Shape& shape, const ReplyDataset& replies,
             int layers);

  // `input` counts through Shape::depths, and then the shared layers' output.
  speculative::Standardizer standardizer(int input) const {
    return speculative::Standardizer::at(inputs.data(), hidden, input);
  }

  int hidden = 0;
  std::vector<float> inputs;            // [input][factors, offsets][hidden]
  std::vector<float> final_means;       // of the head's input
  std::vector<float> final_deviations;  // likewise
};

}  // namespace kinglet::train
