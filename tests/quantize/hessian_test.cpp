// GPTQ's Hessian statistics: the correlation of each output's error with the input, against plain loops.
#include "quantize/gptq/hessian.h"

#include <numeric>

#include "quantize/calibration/smoothing.h"
#include "quantize/calibration/windows.h"
#include "quantize/import/source_model.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "support/models.h"
#include "support/numbers.h"
#include "tensor/quantize.h"

namespace kinglet::testing {
namespace {

using quantize::CalibrationActivations;

// The error correlation by its definition: a token at a time, with the checkpoint's float weights.
std::vector<float> naive_error_correlation(const quantize::Job& job, const CalibrationActivations& exact,
                                           const CalibrationActivations& quantized, const graph::Op& op,
                                           std::span<const float> multiplier) {
  const graph::WeightSpec& spec = job.graph.weights[op.weight];
  std::vector<float> weights(spec.size());
  job.source.read(op.weight, 0, weights);
  const bool adds_to_residual = spec.name.ends_with("o_proj.weight") ||
                                spec.name.ends_with("down_proj.weight") ||
                                spec.name.ends_with("output_linear.weight");
  const bool is_granite = job.graph.architecture == "granitemoehybrid";
  const float residual_multiplier = is_granite ? 0.6F : 1;
  const auto difference = [&](graph::ValueId id, int token) {
    std::vector<float> values(job.graph.ops[id].width);
    std::transform(exact.value(id)[token], exact.value(id)[token] + values.size(), quantized.value(id)[token],
                   values.begin(), std::minus());
    return values;
  };
  std::vector<float> sums(spec.rows * multiplier.size());
  std::vector<float> input(multiplier.size());
  for (int token = 0; token < exact.tokens(); ++token) {
    const float share = exact.is_first_token(token) ? quantize::kFirstTokenScale : 1;
    tensor::smooth_and_rotate(job.path, std::span(quantized.value(op.inputs[0])[token], spec.columns),
                              multiplier, input.data());
    const std::vector<float> input_error = difference(op.inputs[0], token);
    const std::vector<float> residual_error =
        adds_to_residual ? difference(job.graph.ops[op.output + (is_granite ? 2 : 1)].inputs[0], token)
                         : std::vector<float>(spec.rows);
    for (int row = 0; row < spec.rows; ++row) {
      const float output_error =
          std::inner_product(input_error.begin(), input_error.end(), &weights[row * spec.columns],
                             residual_error[row] / residual_multiplier);
      for (std::size_t column = 0; column < input.size(); ++column)
        sums[row * input.size() + column] += output_error * input[column] * share * share;
    }
  }
  return sums;
}

std::vector<float> both_halves(const quantize::ErrorCorrelation& halves, int rows, int columns) {
  std::vector<float> sums;
  for (int row = 0; row < rows; ++row)
    std::transform(halves[0][row], halves[0][row] + columns, halves[1][row], std::back_inserter(sums),
                   std::plus());
  return sums;
}

TEST(HessianStats, ErrorCorrelationIsEachOutputsErrorTimesItsInput) {
  for (const char* name : {"tiny", "ragged", "granite"}) {
    const ModelCopy copy(name);
    const quantize::SourceModel source(copy.folder(), {});
    const quantize::Job& job = source.job();
    const Model reference = copy.open({.bits = "8"});
    const Model student = copy.open({.bits = "4"});
    const auto compute = [&](const Model& model) -> train::ComputeContext {
      return {job.path,    job.graph,           runtime::Access::engine(model)->weights(),
              job.workers, job.workers.count(), source.window_tokens()};
    };
    const auto batches = quantize::batches_of(source.built_in_windows(), source.window_tokens(), 500);
    CalibrationActivations exact(compute(reference), batches);
    CalibrationActivations quantized(compute(student), batches);
    std::vector<graph::ValueId> leaders = quantize::leader_ops(job.graph);
    leaders.pop_back();
    for (const graph::ValueId leader : leaders) {
      exact.advance(leader, [] {});
      quantized.advance(leader, [] {});
      const std::span<const graph::Op> rest = std::span(job.graph.ops).subspan(leader);
      const std::span<const graph::Op> ops(rest.begin(), std::ranges::find_if(rest, [](const graph::Op& op) {
                                             return !op.is(graph::ops::kLinear);
                                           }));
      const tensor::Matrix& matrix = compute(reference).weights[ops.front().weight].matrix;
      const std::span<const float> multiplier(matrix.multiplier, matrix.padded_columns());
      const quantize::HessianStats stats =
          quantize::gather_hessian(compute(reference), exact, quantized, ops, multiplier, [] {});
      for (std::size_t index = 0; index < ops.size(); ++index) {
        EXPECT_LT(
            relative_error(both_halves(stats.correlations[index], ops[index].width, matrix.padded_columns()),
                           naive_error_correlation(job, exact, quantized, ops[index], multiplier)),
            0.02)
            << name << ' ' << job.graph.weights[ops[index].weight].name;
      }
    }
  }
}

}  // namespace
}  // namespace kinglet::testing
