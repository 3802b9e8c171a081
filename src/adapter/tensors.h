// An adapter's LoRA matrices and soft prompt as floats: what readers and the trainer make, and writers take.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kinglet::adapter {

// Limits on a file. Inference has a lower one: graph::Adapter::kMaxRank.
constexpr int kMaxStoredRank = 65'536;
constexpr int kMaxVirtualTokens = 65'536;

// Adds the sum over i of up[i] * dot(down[i], input) to a linear layer's output. Any scaling is inside `up`.
struct LowRank {
  graph::WeightId weight = graph::kNone;
  int rank = 0;
  std::vector<float> down;  // [rank][the weight's columns]: PEFT's A
  std::vector<float> up;    // [rank][the weight's rows]: PEFT's B, transposed
};

struct Tensors {
  std::vector<LowRank> layers;  // sorted by WeightId
  std::vector<float> prompt;    // [virtual tokens][hidden size]: inputs that come before the first token
};

inline std::vector<float> transposed(const std::vector<float>& values, std::size_t rows) {
  const std::size_t columns = values.size() / rows;
  std::vector<float> result(values.size());
  for (std::size_t index = 0; index < values.size(); ++index)
    result[index % columns * rows + index / columns] = values[index];
  return result;
}

}  // namespace kinglet::adapter
