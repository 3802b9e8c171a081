// What the executor is given besides the graph: weights, each layer's state, and adapters.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernels.h"
#include "tensor/matrix.h"

namespace kinglet::graph {

struct Weight {
  const float* vector = nullptr;
  tensor::Matrix matrix;
  // For the embedding and the head: rows for further tokens, from another file. Float if `matrix` is, and
  // otherwise with its multiplier.
  tensor::Matrix extra;
};

using Weights = std::vector<Weight>;  // by WeightId

// What one layer remembers of one session.
class LayerState {
 public:
  virtual ~LayerState() = default;

  // The state holds `length` tokens and a turn begins. One that cannot be cut short saves itself here.
  virtual void checkpoint(int /*length*/) {}
  // Goes back to `length` tokens or, if it cannot, to an earlier checkpoint. Returns where it is; the session
  // replays from there.
  virtual int rewind(int length) = 0;
};

using LayerStates = std::vector<std::unique_ptr<LayerState>>;

// A few queries for one key head, in whatever form the state wants them.
struct Queries {
  alignas(64) float values[kernels::kQueryTile * kernels::kMaxChannels];
  float scales[kernels::kQueryTile];
  std::int32_t sums[kernels::kQueryTile];
  int positions[kernels::kQueryTile];  // each sees the slots up to and with its own
  int count;
  int head;
};

// Threads may append to different slots at once, or attend at once.
class AttentionState : public LayerState {
 public:
  virtual void append(int position, int head, const float* key, const float* value) = 0;
  virtual void set_query(Queries& queries, int index, const float* query) const = 0;
  // Writes a partial result, as kernels::Segment defines it, for each query that sees some of the segment.
  virtual void attend(const Queries& queries, int segment, kernels::Strided<float> partials) const = 0;
  // One head's output, from the merged partial results, which it may overwrite.
  virtual void finish(float* total, float* out) const = 0;
};

// The head size, padded as the cache stores it.
inline int channels_of(const AttentionShape& shape) {
  return kernels::round_up(shape.head_size, kernels::kGroupColumns);
}

// Adds to linear layers' outputs, before RoPE or the activation, by way of a few numbers for each row.
class Adapter {
 public:
  static constexpr int kMaxRank = 256;

  virtual ~Adapter() = default;

  virtual bool adapts(WeightId weight) const = 0;
  // `input` is the plain one, neither balanced nor rotated.
  virtual void reduce(WeightId weight, const float* input, float* reduced) const = 0;
  // Adds to `count` outputs, of which out[0] is number `first`.
  virtual void add(WeightId weight, const float* reduced, int first, int count, float* out) const = 0;
};

}  // namespace kinglet::graph
