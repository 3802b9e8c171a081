#include "quantize/gptq/hessian.h"

#include <optional>

#include "graph/ops/add.h"
#include "graph/ops/scale.h"
#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {
namespace {

using train::MatrixView;
using train::Rows;

constexpr int kMaxChunkTokens = 2048;
constexpr int kMinChunks = 4;  // chunks alternate between the two halves of the text
constexpr int kTriangleRows = 192;

float token_scale(const CalibrationActivations& activations, int token) {
  return activations.is_first_token(token) ? kFirstTokenScale : 1;
}

// Writes one graph value's error, exact minus quantized, for `count` tokens starting at `first`.
void write_errors(const train::ComputeContext& compute, const CalibrationActivations& exact,
                  const CalibrationActivations& quantized, graph::ValueId id, int first, int count, Rows out,
                  float factor = 1) {
  const Rows exact_rows = exact.value(id).from(first, 0);
  const Rows quantized_rows = quantized.value(id).from(first, 0);
  const int width = compute.graph.ops[id].width;
  compute.for_each_row(count, [&](int row, int) {
    const float scale = token_scale(exact, first + row) * factor;
    for (int i = 0; i < width; ++i) out[row][i] = (exact_rows[row][i] - quantized_rows[row][i]) * scale;
  });
}

// The residual stream that an op's output is added to, whose error the op can then correct too.
struct Residual {
  graph::ValueId value = graph::kNone;
  float output_scale = 1;  // applied before the sum
};

Residual residual_of(const graph::Graph& graph, const graph::Op& op,
                     const CalibrationActivations& activations) {
  const graph::Op& next = graph.ops[op.output + 1];
  const bool is_scaled = next.is(graph::ops::kScale) && next.inputs[0] == op.output;
  const graph::ValueId term = is_scaled ? next.output : op.output;
  const graph::Op& sum = graph.ops[term + 1];
  if (!sum.is(graph::ops::kAdd) || std::ranges::count(sum.inputs, term) == 0) return {};
  const graph::ValueId other = sum.inputs[sum.inputs[0] == term ? 1 : 0];
  return activations.value(other).data != nullptr ? Residual{other, is_scaled ? next.constant : 1}
                                                  : Residual();
}

// Sums the error correlations of the ops on one input. Without a residual, a matrix's output error is the
// matrix times the input's error, so it is applied once to the sum over the text and not to each token.
class ErrorCorrelationSums {
 public:
  ErrorCorrelationSums(const train::ComputeContext& reference, const CalibrationActivations& exact,
                       const CalibrationActivations& quantized, std::span<const graph::Op> ops, int chunk,
                       int size, HessianStats& stats)
      : reference_(reference),
        exact_(exact),
        quantized_(quantized),
        ops_(ops),
        correlations_(stats.correlations),
        input_(ops.front().inputs[0]),
        residual_(residual_of(reference.graph, ops.front(), exact)),
        width_(reference.graph.ops[has_residual() ? residual_.value : input_].width),
        size_(size),
        errors_(arena_.make(chunk, width_)) {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      for (Rows& half : correlations_[index]) half = stats.arena.make(ops[index].width, size);
    }
    sums_ = has_residual() ? correlations_.front()
                           : ErrorCorrelation{arena_.make(width_, size), arena_.make(width_, size)};
  }

  // `packed_inputs` are the transformed inputs of the tokens from `first`. `scratch` can hold as many.
  void add(train::Gemm& gemm, const tensor::Matrix& packed_inputs, int first, int half, Rows scratch) const {
    const int count = packed_inputs.columns;
    write_errors(reference_, exact_, quantized_, has_residual() ? residual_.value : input_, first, count,
                 errors_, 1 / residual_.output_scale);
    if (has_residual()) {
      write_errors(reference_, exact_, quantized_, input_, first, count, scratch);
      gemm.multiply({scratch, count, matrix(0).columns}, {matrix(0), nullptr, errors_, true});
    }
    gemm.multiply(MatrixView{errors_, count, width_}.transposed(),
                  {packed_inputs, nullptr, sums_[half], true});
  }

  void finish(train::Gemm& gemm) const {
    if (has_residual()) return;
    for (std::size_t index = 0; index < ops_.size(); ++index) {
      for (std::size_t half = 0; half < sums_.size(); ++half)
        apply(gemm, matrix(index), sums_[half], correlations_[index][half]);
    }
  }

 private:
  bool has_residual() const { return residual_.value != graph::kNone; }  // then there is only one op
  const tensor::Matrix& matrix(std::size_t index) const {
    return reference_.weights[ops_[index].weight].matrix;
  }

  // out = weights times sums
  void apply(train::Gemm& gemm, const tensor::Matrix& weights, Rows sums, Rows out) const {
    train::RowArena arena;
    const Rows transposed = arena.make(size_, weights.rows);
    gemm.multiply(MatrixView{sums, width_, size_}.transposed(), {weights, nullptr, transposed});
    reference_.for_each_chunk(weights.rows, kernels::kPanelRows, [&](int first, int count, int) {
      for (int column = 0; column < size_; ++column) {
        for (int row = first; row < first + count; ++row) out[row][column] = transposed[column][row];
      }
    });
  }

  const train::ComputeContext& reference_;
  const CalibrationActivations& exact_;
  const CalibrationActivations& quantized_;
  std::span<const graph::Op> ops_;
  std::span<ErrorCorrelation> correlations_;
  graph::ValueId input_;
  Residual residual_;
  int width_;  // of a row of errors_
  int size_;   // of a transformed input
  train::RowArena arena_;
  Rows errors_;
  ErrorCorrelation sums_;
};

// Sums a Hessian over chunks of tokens.
class HessianSum {
 public:
  HessianSum(const train::ComputeContext& reference, std::span<const float> multiplier, int chunk,
             HessianStats& stats)
      : reference_(reference),
        multiplier_(multiplier),
        size_(static_cast<int>(multiplier.size())),
        hessian_(stats.hessian = stats.arena.make(size_, size_)),
        gemm_(reference, std::max(size_, chunk)),
        inputs_(arena_.make(chunk, size_)) {}

  void add(const MatrixView& chunk, FunctionRef<bool(int row)> is_first_token) {
    reference_.for_each_row(chunk.rows, [&](int row, int) {
      tensor::smooth_and_rotate(reference_.path, std::span(chunk.data[row], chunk.columns), multiplier_,
                                inputs_[row]);
      if (!is_first_token(row)) return;
      for (float& value : std::span(inputs_[row], size_)) value *= kFirstTokenScale;
    });
    gemm_.pack(MatrixView{inputs_, chunk.rows, size_}.transposed(), packed_inputs_);
    for (int top = 0; top < size_; top += kTriangleRows) {
      const int rows = std::min(kTriangleRows, size_ - top);
      gemm_.multiply(MatrixView{inputs_.from(0, top), chunk.rows, rows}.transposed(),
                     {packed_inputs().row_slice(0, top + rows), nullptr, hessian_.from(top, 0), true});
    }
  }

  train::Gemm& gemm() { return gemm_; }
  const tensor::Matrix& packed_inputs() const { return packed_inputs_.matrix(); }  // of the last chunk
  Rows scratch() const { return inputs_; }

 private:
  const train::ComputeContext& reference_;
  std::span<const float> multiplier_;
  int size_;
  Rows hessian_;
  train::Gemm gemm_;
  train::RowArena arena_;
  Rows inputs_;
  train::PackedOperand packed_inputs_;
};

}  // namespace

HessianStats gather_hessian(const train::ComputeContext& reference, const CalibrationActivations& exact,
                            const CalibrationActivations& quantized, std::span<const graph::Op> ops,
                            std::span<const float> multiplier, FunctionRef<void()> after_chunk) {
  const graph::ValueId input = ops.front().inputs[0];
  const int chunk = std::clamp(quantized.tokens() / kMinChunks, 1, kMaxChunkTokens);
  HessianStats stats;
  HessianSum sum(reference, multiplier, chunk, stats);
  stats.correlations.resize(ops.size());
  std::optional<ErrorCorrelationSums> correlations;
  if (&exact != &quantized)
    correlations.emplace(reference, exact, quantized, ops, chunk, static_cast<int>(multiplier.size()), stats);
  for (int first = 0; first < quantized.tokens(); first += chunk) {
    sum.add({quantized.value(input).from(first, 0), std::min(chunk, quantized.tokens() - first),
             reference.graph.ops[input].width},
            [&](int row) { return quantized.is_first_token(first + row); });
    if (correlations)
      correlations->add(sum.gemm(), sum.packed_inputs(), first, first / chunk % 2, sum.scratch());
    after_chunk();
  }
  if (correlations) correlations->finish(sum.gemm());
  return stats;
}

HessianStats gather_hessian(const train::ComputeContext& reference, Samples& inputs,
                            std::span<const float> multiplier) {
  const auto count = static_cast<int>(inputs.count());
  HessianStats stats;
  HessianSum(reference, multiplier, count, stats)
      .add({{inputs.values.data(), inputs.width}, count, static_cast<int>(inputs.width)},
           [](int /*row*/) { return false; });
  return stats;
}

}  // namespace kinglet::quantize
