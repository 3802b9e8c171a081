// What the executor is given besides the graph: weights, each layer's state, and adapters.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernels.h"
#include "tensor/matrix.h"

namespace kinglet::graph {

struct Weight {
  const float* vector = nullptr;
  tensor::Matrix matrix;
  // For the embedding and for the head, which may be one weight: rows for further tokens, from another file.
  // Float if `matrix` is, and otherwise with its multiplier.
  tensor::Matrix extra_inputs;
  tensor::Matrix extra_outputs;
  const float* extra_biases = nullptr;  // one for each extra output

  // As tensor::read_row(), for any token.
  void read_input(const kernels::Kernels& path, int token, std::int8_t* bytes, float* out) const {
    read(path, extra_inputs, token, bytes, out);
  }
  void read_output(const kernels::Kernels& path, int token, std::int8_t* bytes, float* out) const {
    read(path, extra_outputs, token, bytes, out);
  }

 private:
  void read(const kernels::Kernels& path, const tensor::Matrix& extra, int token, std::int8_t* bytes,
            float* out) const {
    const bool is_extra = token >= matrix.rows;
    tensor::read_row(path, is_extra ? extra : matrix, is_extra ? token - matrix.rows : token, bytes, out);
  }
};

using Weights = std::vector<Weight>;  // by WeightId

inline bool any_floats(const Weights& weights) {
  return std::ranges::any_of(
      weights, [](const Weight& weight) { return weight.matrix.rows > 0 && weight.matrix.is_float(); });
}

// What one layer remembers of one session.
class LayerState {
 public:
  virtual ~LayerState() = default;
};

using LayerStates = std::vector<std::unique_ptr<LayerState>>;

// A few queries for one key head, in whatever form the state wants them.
struct Queries {
  struct Form {
    alignas(64) float floats[kernels::kQueryTile * kernels::kMaxChannels];
    alignas(64) std::int8_t bytes[kernels::kQueryTile * kernels::kMaxChannels];
    float scales[kernels::kQueryTile];
    std::int32_t sums[kernels::kQueryTile];
  };

  Form own;
  Form capped;                         // as from an earlier position, for slots that would lie too far back
  int positions[kernels::kQueryTile];  // rising; each sees the tokens up to and with its own
  int count;
  int head;
};

// Threads may append or note different things at once, or attend at once. Keys and queries come after RoPE.
class AttentionState : public LayerState {
 public:
  virtual void append(int position, int head, const float* key, const float* value) = 0;
  // `angles` are those of the query's position, from write_angles().
  virtual void set_query(Queries& queries, int index, const float* query, const float* angles) const = 0;
  // Once for each query, after set_query(). `member` is its place among those that share its key head.
  virtual void note_query(const Queries& /*queries*/, int /*index*/, int /*member*/) {}
  // How many segments a query sees some of: always the first ones. The last holds its own token.
  virtual int segments(int head, int position) const = 0;
  // The slots that a query sees, and the bytes that hold their keys and values.
  struct View {
    int slots = 0;
    std::size_t bytes = 0;
  };
  virtual View view(int head, int position) const = 0;
  // Writes a partial result, as kernels::Segment defines it, for each query that sees some of the segment.
  virtual void attend(const Queries& queries, int segment, kernels::Strided<float> partials) const = 0;
  // One query's output, from the merged partial results, which it may overwrite.
  virtual void finish(int head, float* total, float* out) const = 0;
};

class ConvolutionState : public LayerState {
 public:
  // Where a position's input to the convolution lies, to be written or read. Null before the text's start.
  virtual float* input(int position) = 0;
};

// The head size, padded as the cache stores it.
inline int channels_of(const AttentionShape& shape) {
  return kernels::round_up(shape.head_size, kernels::kGroupColumns);
}

// Is shown hidden states as a pass makes them. A state's depth is the number of layers that it has been
// through, and the deepest is the head's input. Threads may call on_hidden_state() for different positions at
// once.
class HiddenStateHook {
 public:
  virtual ~HiddenStateHook() = default;

  virtual bool wants(int depth) const = 0;
  virtual void on_hidden_state(int depth, int position, const float* state) = 0;
};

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
  virtual Work work_for(WeightId weight) const = 0;  // for one row
};

}  // namespace kinglet::graph
