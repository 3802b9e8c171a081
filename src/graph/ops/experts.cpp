// The mixture-of-experts op: the sum of the experts' outputs for the first input, each times its weight in
// the second. An expert multiplies only the rows whose weight is not 0, gathered into one batch, so an idle
// expert's matrices are never read. Experts run in order, so a sum does not depend on the batch.
#include "graph/ops/experts.h"

#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {
namespace {

// One expert on the rows that are routed to it. Pass::scratch holds their values, and then their indices.
class ExpertBatch {
 public:
  ExpertBatch(const Pass& pass, const Op& op, int expert)
      : pass_(pass),
        op_(op),
        expert_(expert),
        ids_(op, expert),
        inner_(matrix(ids_.gate).rows),
        stride_(stride_of(pass.graph, op)),
        rows_(reinterpret_cast<int*>(
            buffer(pass.plan.gradient_offsets.empty() ? kForwardBuffers : kAllBuffers).data)) {
    for (int row = 0; row < pass.row_count(); ++row) {
      if (routing_weight(row) != 0) rows_[count_++] = row;
    }
  }

  static std::size_t scratch_bytes(const Graph& graph, const Op& op, const PassLimits& limits) {
    return ((limits.training ? kAllBuffers : kForwardBuffers) * stride_of(graph, op) + 1) * limits.rows *
           sizeof(float);
  }

  bool is_idle() const { return count_ == 0; }

  // Adds to the op's output.
  void forward() const {
    const tensor::Rows activations = buffer(kActivations);
    set_inputs(ids_.gate, [&](int index) { return pass_.input(op_, 0)[rows_[index]]; });
    multiply(ids_.gate, ids_.up, [&](int index, int first, int count, const float* gate, const float* up) {
      pass_.floats().silu_times(gate, up, count, activations[index] + first);
    });
    set_inputs(ids_.down, [&](int index) { return activations[index]; });
    multiply(ids_.down, kNone,
             [&](int index, int first, int count, const float* results, const float* /*none*/) {
               const float weight = routing_weight(rows_[index]);
               float* const out = pass_.output(op_)[rows_[index]] + first;
               for (int i = 0; i < count; ++i) out[i] += weight * results[i];
             });
  }

  // Adds to the gradients of both inputs. The expert's own activations are recomputed.
  void backward() const {
    const kernels::FloatKernels& floats = pass_.floats();
    set_inputs(ids_.gate, [&](int index) {
      std::copy_n(pass_.input(op_, 0)[rows_[index]], op_.width, buffer(kInputs)[index]);
      return buffer(kInputs)[index];
    });
    multiply(ids_.gate, ids_.up, [&](int index, int first, int count, const float* gate, const float* up) {
      std::copy_n(gate, count, buffer(kGates)[index] + first);
      std::copy_n(up, count, buffer(kUps)[index] + first);
      floats.silu_times(gate, up, count, buffer(kActivations)[index] + first);
    });
    backward_through(ids_.down, kActivations, kOuterGradients, kInnerGradients, false,
                     [&](int index, float* gradient) {
                       const float weight = routing_weight(rows_[index]);
                       const float* const total = pass_.gradient(op_.output)[rows_[index]];
                       for (int i = 0; i < op_.width; ++i) gradient[i] = weight * total[i];
                     });
    backward_through(ids_.gate, kInputs, kUps, kOuterGradients, false, [&](int index, float* gradient) {
      const float* const inner = buffer(kInnerGradients)[index];
      pass_.gradient(op_.inputs[1])[rows_[index]][expert_] +=
          tensor::dot(floats, inner, buffer(kActivations)[index], inner_) / routing_weight(rows_[index]);
      floats.multiply(inner, gradient, inner_, gradient);
      floats.silu_gradient(buffer(kGates)[index], gradient, inner_, gradient);
    });
    backward_through(ids_.up, kInputs, kGates, kOuterGradients, true, [&](int index, float* gradient) {
      floats.silu_times(gradient, buffer(kInnerGradients)[index], inner_, gradient);
    });
    for_each_index([&](int index, int /*worker*/) {
      float* const total = pass_.gradient(op_.inputs[0])[rows_[index]];
      floats.add(total, buffer(kOuterGradients)[index], op_.width, total);
    });
  }

 private:
  enum Buffer : std::uint8_t {
    kActivations,
    kInputs,
    kGates,
    kUps,
    kInnerGradients,
    kOuterGradients,
    kAllBuffers
  };
  static constexpr Buffer kForwardBuffers = kInputs;

  static std::size_t stride_of(const Graph& graph, const Op& op) {
    return tensor::stride_for(std::max(op.width, graph.weights[op.weight].rows));
  }
  const tensor::Matrix& matrix(WeightId weight) const { return pass_.weights[weight].matrix; }
  tensor::Rows buffer(Buffer which) const {
    return {static_cast<float*>(pass_.scratch) + which * stride_ * pass_.capacity, stride_};
  }
  float routing_weight(int row) const { return pass_.input(op_, 1)[row][expert_]; }
  bool trains(WeightId weight) const { return pass_.trainable != nullptr && pass_.trainable->adapts(weight); }

  void for_each_index(RowFunction body) const { pass_.for_each_index(count_, body); }

  // `input_of` gives each of the batch's rows.
  void set_inputs(WeightId leader, FunctionRef<const float*(int index)> input_of) const {
    pass_.linear.begin_forward(matrix(leader), count_);
    for_each_index([&](int index, int worker) { pass_.linear.set(index, input_of(index), worker); });
    for (int index = 0; pass_.on_expert_input && index < count_; ++index)
      pass_.on_expert_input(leader, rows_[index], input_of(index));
  }

  // Multiplies the inputs by one or two matrices, and passes on each run of a row's results.
  using Epilogue =
      FunctionRef<void(int index, int first, int count, const float* results, const float* second)>;
  void multiply(WeightId weight, WeightId second, Epilogue epilogue) const {
    tensor::Tiling tiling = pass_.linear.tiling();
    tiling.add(matrix(weight));
    pass_.traffic.weights += matrix(weight).work_for(count_);
    if (second != kNone) pass_.traffic.weights += matrix(second).work_for(count_);
    pass_.linear.for_each_task(tiling, [&](const tensor::Task& task, int worker) {
      const tensor::Rows tile = pass_.linear.multiply(matrix(weight), task, worker);
      const tensor::Rows other =
          second == kNone ? tile : pass_.linear.multiply(matrix(second), task, worker, 1);
      task.for_each_run(matrix(weight).rows, [&](int tile_column, int first, int count) {
        for (int index = 0; index < count_; ++index)
          epilogue(index, first, count, tile[index] + tile_column, other[index] + tile_column);
      });
    });
  }

  // From the gradient of a matrix's output, which `fill` writes to a row of `gradients`, to that of its
  // input.
  void backward_through(WeightId weight, Buffer inputs, Buffer gradients, Buffer out, bool accumulate,
                        FunctionRef<void(int index, float* gradient)> fill) const {
    pass_.linear.begin_backward(matrix(weight), count_);
    for_each_index([&](int index, int worker) {
      fill(index, buffer(gradients)[index]);
      pass_.linear.set(index, buffer(gradients)[index], worker);
    });
    pass_.linear.backward(matrix(weight), buffer(out), accumulate);
    if (trains(weight))
      pass_.trainable->backward(weight, count_, buffer(inputs), buffer(gradients), buffer(out));
  }

  const Pass& pass_;
  const Op& op_;
  int expert_;
  ExpertWeights ids_;
  int inner_;
  std::size_t stride_;
  int* rows_;
  int count_ = 0;
};

void for_each_active_expert(const Pass& pass, const Op& op, void (ExpertBatch::*run)() const) {
  for (int expert = 0; expert < expert_count(op); ++expert) {
    if (const ExpertBatch batch(pass, op, expert); !batch.is_idle()) (batch.*run)();
  }
}

}  // namespace

const OpType kExperts = {
    .name = "experts",
    .inputs = 2,  // the hidden state, and each expert's weight
    .shape =
        [](const Graph& graph, const Op& op) {
          const int width = graph.ops[op.inputs[0]].width;
          if (op.weight == kNone || graph.ops[op.inputs[1]].width * ExpertWeights::kCount != op.weight_count)
            return 0;
          const int inner = graph.weights[op.weight].rows;
          for (int index = 0; index < op.weight_count; ++index) {
            const WeightSpec& spec = graph.weights[op.weight + index];
            const bool is_down = index % ExpertWeights::kCount == 2;
            if (spec.rows != (is_down ? width : inner) || spec.columns != (is_down ? inner : width)) return 0;
          }
          return width;
        },
    .forward =
        [](const Pass& pass, const Step& step, RowFunction prologue) {
          const Op& op = pass.graph.ops[step.ops[0]];
          pass.for_each_row([&](int row, int worker) {
            if (prologue) prologue(row, worker);
            std::fill_n(pass.output(op)[row], op.width, 0.0F);
          });
          for_each_active_expert(pass, op, &ExpertBatch::forward);
        },
    .backward =
        [](const Pass& pass, const Op& op, RowFunction prologue) {
          pass.for_each_row([&](int row, int worker) {
            if (prologue) prologue(row, worker);
            for (const int input : {0, 1}) {
              if (!pass.has_gradient(op, input))
                std::fill_n(pass.gradient(op.inputs[input])[row], pass.graph.ops[op.inputs[input]].width,
                            0.0F);
            }
          });
          for_each_active_expert(pass, op, &ExpertBatch::backward);
        },
    .scratch_bytes = ExpertBatch::scratch_bytes,
};

}  // namespace kinglet::graph::ops
