#include "graph/ops/recurrence.h"

#include <algorithm>

#include "graph/ops/recurrent_layer.h"

namespace kinglet::graph::ops {
namespace {

using kernels::kStateColumns;

constexpr int kTileRows = 16;

// One sequence's rows, after the kept ones that its state still lacks. A task is one head, from the
// convolution to the output, a tile of rows at a time, so that its activations never leave the CPU's cache.
// Pass::scratch holds each worker's tile, and in training its head's state.
class RecurrentRun {
 public:
  RecurrentRun(const RecurrentLayer& layer, int first_row, int end_row)
      : layer_(layer),
        pass_(layer.pass),
        shape_(layer.shape),
        first_row_(first_row),
        position_(pass_.rows[first_row]->position),
        end_(position_ + end_row - first_row) {
    if (const LayerStates* const states = pass_.rows[first_row]->states) {
      state_ = static_cast<RecurrentState*>((*states)[layer.op.layer].get());
      update_ = state_->begin(position_, end_ - position_);
    }
  }

  static std::size_t worker_floats(const RecurrentShape& shape) {
    return kTileRows * tensor::stride_for(shape.channels()) + shape.blocks_per_head() * shape.block_floats();
  }

  void run() const {
    pass_.workers.parallel_for(shape_.heads, pass_.threads,
                               [&](int head, int worker) { run_head(head, worker); });
    const int count = end_ - update_.first;
    const int blocks = shape_.heads * shape_.blocks_per_head();
    const std::uint64_t floats = std::uint64_t{1} * blocks * shape_.block_floats();
    pass_.traffic.cache += {2 * floats * sizeof(float), (shape_.is_delta ? 3 : 2) * floats * count};
    if (state_ == nullptr) return;

    // In this order, each reads only what is not yet overwritten.
    write_past_inputs(end_, update_.target);
    if (update_.committed > update_.first) write_past_inputs(update_.committed, update_.source);
    for (int position = position_; update_.keeps_rows && position < end_; ++position) {
      float* kept = std::copy_n(input(position), shape_.channels(), state_->kept_row(position));
      for (const int gate : {1, 2}) kept = std::copy_n(gates(position, gate), shape_.heads, kept);
    }
  }

 private:
  int row_of(int position) const { return first_row_ + position - position_; }
  float* past_inputs(float* copy) const {
    return copy + shape_.heads * shape_.blocks_per_head() * shape_.block_floats();
  }

  const float* input(int position) const {
    if (position >= position_) return pass_.input(layer_.op, 0)[row_of(position)];
    if (state_ == nullptr) return nullptr;
    if (position >= update_.first) return state_->kept_row(position);
    return past_inputs(update_.source) + (position - update_.first + layer_.taps - 1) * shape_.channels();
  }

  // The op's second or third input.
  const float* gates(int position, int which) const {
    if (position >= position_) return pass_.input(layer_.op, which)[row_of(position)];
    return state_->kept_row(position) + shape_.channels() + (which - 1) * shape_.heads;
  }

  void write_past_inputs(int end, float* copy) const {
    for (int index = 0; index < layer_.taps - 1; ++index)
      std::copy_n(input(end - (layer_.taps - 1) + index), shape_.channels(),
                  past_inputs(copy) + index * shape_.channels());
  }

  void run_head(int head, int worker) const {
    const tensor::Rows tile = {static_cast<float*>(pass_.scratch) + worker * worker_floats(shape_),
                               tensor::stride_for(shape_.channels())};
    const int blocks = shape_.blocks_per_head();
    const int head_floats = blocks * shape_.block_floats();
    float* const source = state_ == nullptr ? tile[kTileRows] : update_.source + head * head_floats;
    float* const target = state_ == nullptr ? source : update_.target + head * head_floats;
    // A new state is zeros already, but reading its pages before writing them would fault twice.
    if (update_.first == 0) std::fill_n(source, head_floats, 0.0F);
    for (int first = update_.first; first < end_; first += kTileRows) {
      const int end = std::min(first + kTileRows, end_);
      for (int position = first; position < end; ++position)
        layer_.activate_head([&](int lag) { return input(position - lag); }, worker, head,
                             tile[position - first]);
      for (int index = 0; index < blocks; ++index) {
        const int offset = index * shape_.block_floats();
        run_block(layer_.block(head * blocks + index), tile, first, end, source + offset, target + offset);
      }
    }
  }

  void run_block(const RecurrentLayer::Block& block, tensor::Rows tile, int first, int end, float* source,
                 float* target) const {
    const bool prefetches = block.first_value == block.head * shape_.value_size;
    for (int position = first; position < end; ++position) {
      if (prefetches && position + kTileRows < end_)
        layer_.prefetch_head(input(position + kTileRows), block.head);
      float value[kStateColumns];
      float out[kStateColumns];
      kernels::Recurrence step = layer_.step(block, tile[position - first], gates(position, 1)[block.head],
                                             gates(position, 2)[block.head], value, out);
      step.before = position <= update_.committed ? source : target;
      step.after = position < update_.committed ? source : target;
      pass_.floats().recur(step);
      if (position < position_) continue;
      float* const output = pass_.output(layer_.op)[row_of(position)] + block.first_value;
      std::copy_n(out, block.columns, output);
      if (!shape_.is_delta) std::copy_n(value, block.columns, output + shape_.values());
    }
  }

  const RecurrentLayer& layer_;
  const Pass& pass_;
  const RecurrentShape& shape_;
  int first_row_;
  int position_;  // of that row
  int end_;
  RecurrentState* state_ = nullptr;
  RecurrentState::Update update_{};  // in training, all 0
};

}  // namespace

const OpType kRecurrence = {
    .name = "recurrence",
    .inputs = 3,
    .shape =
        [](const Graph& graph, const Op& op) {
          if (op.layer == kNone || op.weight == kNone) return 0;
          const Layer& layer = graph.layers[op.layer];
          const RecurrentShape& shape = layer.recurrent;
          const auto holds = [&](int input, int width) { return graph.ops[op.inputs[input]].width == width; };
          const bool fits = shape.key_heads > 0 && shape.heads % shape.key_heads == 0 &&
                            shape.key_size <= kMaxRecurrentKeySize && holds(0, shape.channels()) &&
                            holds(1, shape.heads) && holds(2, shape.heads) &&
                            graph.weights[op.weight].taps == layer.taps &&
                            graph.weights[op.weight].columns == layer.taps * shape.channels();
          return fits ? (shape.is_delta ? 1 : 2) * shape.values() : 0;
        },
    .forward =
        [](const Pass& pass, const Step& step, RowFunction prologue) {
          pass.for_each_row(prologue);
          const RecurrentLayer layer(pass, pass.graph.ops[step.ops[0]]);
          pass.traffic.weights.bytes += sizeof(float) * layer.taps * layer.shape.channels();
          for (int first = 0, end = 0; first < pass.row_count(); first = end) {
            end = layer.sequence_end(first);
            RecurrentRun(layer, first, end).run();
          }
        },
    .backward = recurrence_backward,
    .scratch_bytes =
        [](const Graph& graph, const Op& op, const PassLimits& limits) {
          const RecurrentShape& shape = graph.layers[op.layer].recurrent;
          return std::max(limits.workers * RecurrentRun::worker_floats(shape) * sizeof(float),
                          limits.training ? recurrence_backward_bytes(shape, limits) : 0);
        },
    .has_state = true,
};

}  // namespace kinglet::graph::ops
