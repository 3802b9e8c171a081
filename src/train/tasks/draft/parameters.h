// A draft head's float weights (or gradients, or momentum), and the statistics that standardize its states.
#pragma once

#include <vector>

#include "speculative/hidden_states.h"
#include "speculative/trained/shape.h"
#include "train/compute/gemm.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::train {

// A view of one array: the matrices by speculative::Part, and then the output's bias.
class Parameters {
 public:
  Parameters(const speculative::Shape& shape, std::span<const float> array);
  static std::size_t size(const speculative::Shape& shape);
  static std::vector<float> random_init(const speculative::Shape& shape, std::uint64_t seed);

  std::vector<MatrixView> matrices;
  std::span<float> bias;
};

// Per-channel statistics of the hidden states, from the first replies. A draft head trains faster on
// standardized states, and its file keeps the standardization.
struct Statistics {
  explicit Statistics(const speculative::Shape& shape);  // zeros
  void measure(const kernels::Kernels& path, const speculative::Shape& shape, const ReplyDataset& replies,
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
