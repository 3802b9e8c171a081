// The executor's inputs besides the graph: weights, per-layer state (KV cache or convolution), hidden-state
// hooks, adapters and trainable parameters.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernels.h"
#include "tensor/head_scan.h"
#include "tensor/matrix.h"
#include "tensor/rows.h"

namespace kinglet::graph {

struct Weight {
  const float* vector = nullptr;
  tensor::Matrix matrix;
  // For the embedding and the LM head, which may be tied: the rows of a vocabulary pack's new tokens. They
  // are floats if `matrix` is, and otherwise share its smoothing multiplier.
  tensor::Matrix extra_inputs;
  tensor::Matrix extra_outputs;
  const float* extra_biases = nullptr;  // one for each extra output
  tensor::HeadScan scan;                // for the LM head, if the model has one

  // As tensor::read_row(), but for a vocabulary pack's tokens too.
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

// One layer's state for one session: its KV cache, or its convolution's past inputs. Until a pass is
// committed, its positions may be written again, and then hold no trace of the earlier write: see tree.h.
class LayerState {
 public:
  virtual ~LayerState() = default;
};

using LayerStates = std::vector<std::unique_ptr<LayerState>>;

// A tile of queries for one KV head, encoded as the state needs them.
struct Queries {
  struct Encoded {
    alignas(64) float floats[kernels::kQueryTile * kernels::kMaxChannels];
    alignas(64) std::int8_t bytes[kernels::kQueryTile * kernels::kMaxChannels];
    float scales[kernels::kQueryTile];
    std::int32_t sums[kernels::kQueryTile];
  };

  Encoded uncapped;
  Encoded capped;                      // with RoPE at a capped position, for the sinks and far slots
  int positions[kernels::kQueryTile];  // ascending; each attends up to and including its own
  int count;
  int head;
  std::uint8_t* scratch = nullptr;  // the thread's own, with room for one segment's 8-bit keys and values
};

// One layer's KV cache. Threads may append or record different entries concurrently, or attend concurrently.
// Keys and queries arrive with RoPE applied.
class AttentionState : public LayerState {
 public:
  virtual void append(int position, int head, const float* key, const float* value) = 0;
  // `angles` are those of the query's position, from write_angles().
  virtual void set_query(Queries& queries, int index, const float* query, const float* angles) const = 0;
  // Called once for each query, after set_query(). `group_index` is its index in its KV head's group.
  virtual void record_query(const Queries& /*queries*/, int /*index*/, int /*group_index*/) {}
  // How many segments a query attends to: always the first ones. The last holds its own token.
  virtual int segments(int head, int position) const = 0;
  // The slots that a query sees, and the bytes that hold their keys and values.
  struct VisibleSlots {
    int slots = 0;
    std::size_t bytes = 0;
  };
  virtual VisibleSlots visible_slots(int head, int position) const = 0;
  // Writes a partial result, as kernels::Segment defines it, for each query that sees some of the segment.
  virtual void attend(const Queries& queries, int segment, kernels::Strided<float> partials) const = 0;
  // One query's output, from the merged partial results, which it may overwrite.
  virtual void finish(int head, float* total, float* out) const = 0;
};

class ConvolutionState : public LayerState {
 public:
  // The convolution's input at a position, to write or read. Null before the start of the text.
  virtual float* input(int position) = 0;
};

// A recurrent layer's state. A pass cannot undo an update, so it reads one copy and writes another, and a
// short pass also keeps its inputs, from which the accepted rows are applied again.
class RecurrentState : public LayerState {
 public:
  static constexpr int kMaxKeptRows = kernels::kStreamedTokens;

  // Each copy is the heads' blocks, as kernels::Recurrence has them, and then the convolution's past inputs.
  struct Update {
    float* source;  // the state at `first`. Updated in place up to `committed`.
    float* target;  // gets the state after the pass's rows. May be `source`.
    int first;      // the positions from here to the pass's own have kept inputs
    int committed;
    bool keeps_rows;  // whether the pass must write its own to kept_row()
  };

  virtual Update begin(int position, int rows) = 0;
  // The convolution's input at a position, then each head's decay, then each head's gain.
  virtual float* kept_row(int position) = 0;
};

// The head size, padded as the KV cache stores it.
inline int channels_of(const AttentionShape& shape) {
  return kernels::round_up(shape.head_size, kernels::kGroupColumns);
}

// Receives hidden states during a forward pass. A state's depth is the number of layers it has been through;
// the deepest is the LM head's input. on_hidden_state() may run concurrently for different positions.
class HiddenStateHook {
 public:
  virtual ~HiddenStateHook() = default;

  virtual bool wants(int depth) const = 0;
  virtual void on_hidden_state(int depth, int position, const float* state) = 0;
};

// A low-rank (LoRA) update to linear layers' outputs, added before RoPE or the activation.
class Adapter {
 public:
  static constexpr int kMaxRank = 256;

  virtual ~Adapter() = default;

  virtual bool adapts(WeightId weight) const = 0;
  // `input` is the raw activation, before smoothing and the Hadamard rotation.
  virtual void project_down(WeightId weight, const float* input, float* low_rank) const = 0;
  // Adds the up projection to `count` outputs, of which out[0] is output `first`.
  virtual void add_up_projection(WeightId weight, const float* low_rank, int first, int count,
                                 float* out) const = 0;
  virtual Work work_for(WeightId weight) const = 0;  // for one row
};

// Parameters in training that add to linear ops, such as LoRA's. They work on a whole batch at a time.
class TrainableLinears {
 public:
  virtual ~TrainableLinears() = default;

  virtual bool adapts(WeightId weight) const = 0;
  // Adds to a linear op's output.
  virtual void forward(WeightId /*weight*/, int /*rows*/, tensor::Rows /*input*/, tensor::Rows /*output*/) {}
  // Computes the gradients of its own parameters, and adds its term to `input_gradient`.
  virtual void backward(WeightId weight, int rows, tensor::Rows input, tensor::Rows output_gradient,
                        tensor::Rows input_gradient) = 0;
};

}  // namespace kinglet::graph
