// The recurrence op's backward pass. It needs each token's state in reverse order, so it keeps one in every
// kStateInterval, and recomputes those between.
#include <algorithm>

#include "graph/ops/recurrent_layer.h"

namespace kinglet::graph::ops {
namespace {

using kernels::kStateColumns;
using tensor::Rows;

constexpr int kStateInterval = 32;

// The heads that share a key are split into parts, each with its own sums of the key's and the query's
// gradients, so that even Mamba-2's one key gives several tasks.
int parts_per_key(const RecurrentShape& shape) {
  return std::clamp(8 / shape.key_heads, 1, shape.heads / shape.key_heads);
}
int states_per_worker(int rows) { return rows / kStateInterval + 1 + kStateInterval + 2; }

class RecurrenceBackward {
 public:
  RecurrenceBackward(const Pass& pass, const Op& op)
      : layer_(pass, op),
        pass_(pass),
        op_(op),
        shape_(layer_.shape),
        floats_(pass.floats()),
        parts_(parts_per_key(shape_)) {
    const std::size_t stride = tensor::stride_for(shape_.channels());
    convolved_ = {static_cast<float*>(pass.scratch), stride};
    activated_ = convolved_.from(pass.capacity, 0);
    gradients_ = activated_.from(pass.capacity, 0);
    key_gradients_ = {gradients_[pass.capacity], std::size_t{2} * parts_ * shape_.keys()};
  }

  void run(RowFunction prologue) const {
    pass_.for_each_row([&](int row, int worker) {
      if (prologue) prologue(row, worker);
      const auto past = [&](int lag) {
        return lag <= position(row) ? pass_.input(op_, 0)[row - lag] : nullptr;
      };
      layer_.convolve(past, worker, 0, shape_.channels(), convolved_[row]);
      layer_.activate(convolved_[row], activated_[row]);
      std::fill_n(key_gradients_[row], key_gradients_.stride, 0.0F);
      for (const int gate : {1, 2}) std::fill_n(pass_.gradient(op_.inputs[gate])[row], shape_.heads, 0.0F);
    });
    const int group = shape_.heads / shape_.key_heads;
    for (int first = 0, end = 0; first < pass_.row_count(); first = end) {
      end = layer_.sequence_end(first);
      pass_.workers.parallel_for(shape_.key_heads * parts_, pass_.threads, [&](int task, int worker) {
        const int part = task % parts_;
        const auto first_block = [&](int of) {
          return (task / parts_ * group + group * of / parts_) * shape_.blocks_per_head();
        };
        for (int index = first_block(part); index < first_block(part + 1); ++index)
          run_block(layer_.block(index), part, first, end, worker);
      });
    }
    pass_.for_each_row([&](int row, int worker) { activation_backward(row, worker); });
    pass_.for_each_row([&](int row, int worker) { convolution_backward(row, worker); });
  }

 private:
  int position(int row) const { return pass_.rows[row]->position; }
  float* query_gradient(int row, int part) const { return key_gradients_[row] + 2 * part * shape_.keys(); }
  kernels::LowRankRows rows_of(const float* state) const {
    return {state, false, kStateColumns, shape_.key_size};
  }

  kernels::Recurrence step_at(const RecurrentLayer::Block& block, int row, float* value, float* out) const {
    return layer_.step(block, activated_[row], pass_.input(op_, 1)[row][block.head],
                       pass_.input(op_, 2)[row][block.head], value, out);
  }

  void advance(const RecurrentLayer::Block& block, int row, const float* before, float* after) const {
    float value[kStateColumns];
    float out[kStateColumns];
    kernels::Recurrence step = step_at(block, row, value, out);
    step.before = before;
    step.after = after;
    floats_.recur(step);
  }

  void run_block(const RecurrentLayer::Block& block, int part, int first, int end, int worker) const {
    const auto size = static_cast<std::size_t>(shape_.block_floats());
    const Rows recent = {key_gradients_[pass_.capacity] + worker * states_per_worker(pass_.capacity) * size,
                         size};
    float* const gradient = recent[kStateInterval + 1];  // of the state
    const Rows kept = recent.from(kStateInterval + 2, 0);
    const int last_interval = (end - first - 1) / kStateInterval;
    std::fill_n(gradient, 2 * size, 0.0F);  // and the first kept state
    for (int index = 0; index < last_interval * kStateInterval; ++index) {
      const int next = index / kStateInterval + 1;
      advance(block, first + index, kept[index % kStateInterval == 0 ? next - 1 : next], kept[next]);
    }
    for (int interval = last_interval; interval >= 0; --interval) {
      const int start = first + interval * kStateInterval;
      const int count = std::min(kStateInterval, end - start);
      std::copy_n(kept[interval], size, recent[0]);
      for (int index = 0; index < count; ++index)
        advance(block, start + index, recent[index], recent[index + 1]);
      for (int index = count - 1; index >= 0; --index)
        step_backward(block, part, start + index, recent[index], recent[index + 1], gradient);
    }
  }

  // Turns `gradient` from that of the state `after` a token into that of the state `before` it.
  void step_backward(const RecurrentLayer::Block& block, int part, int row, const float* before,
                     const float* after, float* gradient) const {
    float value[kStateColumns];
    const kernels::Recurrence step = step_at(block, row, value, nullptr);
    const auto add_outer = [&](const float* left, const float* right) {
      floats_.gemm(
          {left, 1, 0, {right, 0}, {gradient, kStateColumns}, shape_.key_size, 1, kStateColumns, true});
    };
    const auto add_dots = [&](const float* state, const float* x, float* total) {
      float dots[kMaxRecurrentKeySize];
      floats_.dots(x, rows_of(state), kStateColumns, dots);
      floats_.add(total, dots, shape_.key_size, total);
    };
    float* const query_total = query_gradient(row, part) + block.key_offset;
    float* const key_total = query_total + shape_.keys();
    const float* const given = pass_.gradient(op_.output)[row] + block.first_value;

    float out_gradient[kStateColumns] = {};
    std::copy_n(given, block.columns, out_gradient);
    add_dots(after, out_gradient, query_total);
    add_outer(step.query, out_gradient);

    float recalled[kStateColumns] = {};
    float delta_gradient[kStateColumns] = {};
    if (shape_.is_delta) floats_.add_weighted(step.key, rows_of(before), kStateColumns, recalled);
    floats_.add_weighted(step.key, rows_of(gradient), kStateColumns, delta_gradient);
    float delta[kStateColumns];
    float gain_gradient = 0;
    for (int i = 0; i < kStateColumns; ++i) {
      const float error = value[i] - step.decay * recalled[i];
      delta[i] = step.gain * error;
      gain_gradient += delta_gradient[i] * error;
    }
    pass_.gradient(op_.inputs[2])[row][block.head] += gain_gradient;
    add_dots(gradient, delta, key_total);
    for (int i = 0; i < block.columns; ++i) {
      gradients_[row][shape_.first_value() + block.first_value + i] =
          step.gain * delta_gradient[i] + (shape_.is_delta ? 0 : given[shape_.values() + i]);
    }
    if (shape_.is_delta) {
      for (float& each : delta_gradient) each *= -step.gain;  // now that of key . the decayed state
      add_outer(step.key, delta_gradient);
      for (float& each : delta_gradient) each *= step.decay;
      add_dots(before, delta_gradient, key_total);
    }
    float decay_gradient = 0;
    floats_.dots(gradient, {before, false, 0, 1}, shape_.block_floats(), &decay_gradient);
    pass_.gradient(op_.inputs[1])[row][block.head] += decay_gradient;
    const float decay = step.decay;
    for (float& each : std::span(gradient, shape_.block_floats())) each *= decay;
  }

  // Leaves the gradient of the convolution's output in gradients_.
  void activation_backward(int row, int worker) const {
    float* const sums = query_gradient(row, 0);
    for (int part = 1; part < parts_; ++part)
      floats_.add(sums, query_gradient(row, part), 2 * shape_.keys(), sums);
    float* const gradient = gradients_[row];
    std::copy_n(sums, shape_.keys(), gradient + shape_.first_query());
    std::copy_n(sums + shape_.keys(), shape_.keys(), gradient + shape_.first_key());
    float* const unnormalized = pass_.linear.scratch(worker).row();
    layer_.for_each_normalized([&](int first, const float* weights) {
      float result[kMaxRecurrentKeySize];
      floats_.silu(convolved_[row] + first, shape_.key_size, unnormalized);
      floats_.rms_norm_gradient(unnormalized, weights, gradient + first, layer_.epsilon, shape_.key_size,
                                result);
      std::copy_n(result, shape_.key_size, gradient + first);
    });
    floats_.silu_gradient(convolved_[row], gradient, shape_.channels(), gradient);
  }

  void convolution_backward(int row, int worker) const {
    float* const out = pass_.gradient(op_.inputs[0])[row];
    float* const term = pass_.linear.scratch(worker).row();
    floats_.multiply(gradients_[row], layer_.tap(0), shape_.channels(), out);
    for (int lag = 1;
         lag < layer_.taps && row + lag < pass_.row_count() && position(row + lag) == position(row) + lag;
         ++lag) {
      floats_.multiply(gradients_[row + lag], layer_.tap(lag), shape_.channels(), term);
      floats_.add(out, term, shape_.channels(), out);
    }
  }

  RecurrentLayer layer_;
  const Pass& pass_;
  const Op& op_;
  const RecurrentShape& shape_;
  const kernels::FloatKernels& floats_;
  int parts_;
  // In Pass::scratch, and followed by each worker's states.
  Rows convolved_;
  Rows activated_;
  Rows gradients_;      // of activated_, and later of convolved_
  Rows key_gradients_;  // for each part, of the queries and then of the keys
};

}  // namespace

void recurrence_backward(const Pass& pass, const Op& op, RowFunction prologue) {
  RecurrenceBackward(pass, op).run(prologue);
}

std::size_t recurrence_backward_bytes(const RecurrentShape& shape, const PassLimits& limits) {
  const std::size_t row = 3 * tensor::stride_for(shape.channels()) + 2 * parts_per_key(shape) * shape.keys();
  const std::size_t states = std::size_t{1} * limits.workers * states_per_worker(limits.rows);
  return (limits.rows * row + states * shape.block_floats()) * sizeof(float);
}

}  // namespace kinglet::graph::ops
