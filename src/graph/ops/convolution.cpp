#include "graph/ops/convolution.h"

#include <algorithm>

#include "graph/pass.h"

namespace kinglet::graph::ops {
namespace {

class Convolution {
 public:
  Convolution(const Pass& pass, const Op& op)
      : pass_(pass),
        op_(op),
        floats_(pass.floats()),
        input_(pass.input(op, 0)),
        width_(op.width),
        taps_(pass.graph.weights[op.weight].taps) {}

  void forward(RowFunction prologue) const {
    const std::uint64_t multiplies = std::uint64_t{1} * taps_ * width_;
    pass_.traffic.weights += {multiplies * sizeof(float), multiplies * pass_.row_count()};
    pass_.for_each_row([&](int row, int worker) {
      if (prologue) prologue(row, worker);
      if (pass_.rows[row]->states != nullptr) gate_input(row, state(row).input(position(row)));
    });
    pass_.for_each_row([&](int row, int worker) {
      float* const out = pass_.output(op_)[row];
      convolve(row, worker, out);
      floats_.multiply(out, input_[row] + width_, width_, out);
    });
  }

  void backward(RowFunction prologue) const {
    pass_.for_each_row(prologue);
    const tensor::Rows gradient = pass_.gradient(op_.output);
    pass_.for_each_row([&](int row, int worker) {
      float* const out = pass_.gradient(op_.inputs[0])[row];
      convolve(row, worker, out + width_);
      floats_.multiply(out + width_, gradient[row], width_, out + width_);
      std::fill_n(out, width_, 0.0F);  // first accumulates the gradient of B * x
      for (int lag = 0;
           lag < taps_ && row + lag < pass_.row_count() && position(row + lag) == position(row) + lag;
           ++lag) {
        const float* const gate = input_[row + lag] + width_;
        const float* const later = gradient[row + lag];
        const float* const weights = tap(lag);
        for (int i = 0; i < width_; ++i) out[i] += weights[i] * gate[i] * later[i];
      }
      floats_.multiply(out, input_[row], width_, out + 2 * width_);
      floats_.multiply(out, input_[row] + 2 * width_, width_, out);
    });
  }

 private:
  int position(int row) const { return pass_.rows[row]->position; }
  ConvolutionState& state(int row) const {
    return static_cast<ConvolutionState&>(*(*pass_.rows[row]->states)[op_.layer]);
  }
  // The filter's weights for the input `lag` tokens before the output.
  const float* tap(int lag) const { return pass_.weights[op_.weight].vector + (taps_ - 1 - lag) * width_; }

  const float* gate_input(int row, float* out) const {
    floats_.multiply(input_[row], input_[row] + 2 * width_, width_, out);
    return out;
  }

  // One row before the output gate C. Past inputs come from the state, or in training from earlier rows.
  void convolve(int row, int worker, float* out) const {
    for (int lag = 0; lag < taps_ && lag <= position(row); ++lag) {
      float* const term = lag == 0 ? out : pass_.linear.scratch(worker).row();
      const float* const past = pass_.rows[row]->states != nullptr ? state(row).input(position(row) - lag)
                                                                   : gate_input(row - lag, term);
      if (past == nullptr) break;
      floats_.multiply(past, tap(lag), width_, term);
      if (lag > 0) floats_.add(out, term, width_, out);
    }
    if (op_.bias != kNone) floats_.add(out, pass_.weights[op_.bias].vector, width_, out);
  }

  const Pass& pass_;
  const Op& op_;
  const kernels::FloatKernels& floats_;
  tensor::Rows input_;
  int width_;
  int taps_;
};

}  // namespace

const OpType kConvolution = {
    .name = "convolution",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          const int taps = op.layer == kNone ? 0 : graph.layers[op.layer].taps;
          const int width = graph.hidden_size();
          const bool fits = op.weight != kNone && graph.weights[op.weight].taps == taps &&
                            graph.weights[op.weight].columns == taps * width &&
                            graph.ops[op.inputs[0]].width == 3 * width;
          return fits ? width : 0;
        },
    .forward = [](const Pass& pass, const Step& step,
                  RowFunction prologue) { Convolution(pass, pass.graph.ops[step.ops[0]]).forward(prologue); },
    .backward = [](const Pass& pass, const Op& op,
                   RowFunction prologue) { Convolution(pass, op).backward(prologue); },
    .has_state = true,
};

}  // namespace kinglet::graph::ops
