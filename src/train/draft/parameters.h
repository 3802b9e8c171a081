// A draft's numbers in floats, or anything else that has one for each.
#pragma once

#include <vector>

#include "draft/shape.h"
#include "draft/states.h"
#include "train/algebra.h"
#include "train/draft/replies.h"

namespace kinglet::train {

// The matrices by draft::Part, and then the output's bias.
class Parameters {
 public:
  explicit Parameters(const draft::Shape& shape);  // zeros
  static Parameters untrained(const draft::Shape& shape, std::uint64_t seed);

  int matrices() const { return static_cast<int>(shapes_.size()); }
  View matrix(int part);
  std::span<float> bias() { return std::span(numbers).subspan(starts_.back()); }

  std::vector<float> numbers;

 private:
  std::vector<draft::MatrixShape> shapes_;
  std::vector<std::size_t> starts_;
};

// How states are spread, from the first replies. A draft learns faster in these units, and keeps them.
struct Statistics {
  Statistics(const kernels::Kernels& path, const draft::Shape& shape, const Replies& replies, int layers);

  // Each of Shape::depths in turn, and then the shared layers' output.
  draft::Standard standard(int input) const { return draft::Standard::at(inputs.data(), hidden, input); }

  int hidden = 0;
  std::vector<float> inputs;         // [input][factors, offsets][hidden]
  std::vector<float> final_means;    // of the head's input
  std::vector<float> final_spreads;  //
};

}  // namespace kinglet::train
