#include "quantize/gptq/sequential.h"

#include <cmath>

#include "quantize/gptq/hessian.h"
#include "runtime/engine.h"

namespace kinglet::quantize {
namespace {

using graph::ValueId;
using graph::WeightId;

constexpr float kDamping = 0.5F;  // of the median diagonal: the text is short, and not the user's
constexpr std::size_t kBatchesForOneOfHead = 4;

class SequentialGptq {
 public:
  SequentialGptq(const Job& job, const WorkFile& guide, const BitWidths& widths,
                 std::span<const train::Batch> batches, const WorkFolder& work, Report report)
      : job_(job),
        guide_(guide),
        widths_(widths),
        batches_(batches),
        work_(work),
        report_(report),
        exact_weights_(runtime::read_weights(guide.file(), job.graph)),
        rounded_weights_(exact_weights_) {}

  std::vector<WorkFile> run() && {
    const graph::Graph& graph = job_.graph;
    std::vector<ValueId> leaders = leading_ops(graph);
    leaders.pop_back();
    round_head();
    if (graph.embedding() != graph.head()) round_embedding();
    CalibrationActivations exact(compute(exact_weights_), batches_);
    CalibrationActivations rounded(compute(rounded_weights_), batches_);
    for (const ValueId leader : leaders) {
      exact.advance(leader, [&] { report_(done_); });
      rounded.advance(leader, [&] { report_(done_); });
      guide_.release();
      for (const WorkFile& piece : pieces_) piece.release();
      const std::span<const graph::Op> ops = ops_led_by(leader);
      take(ops, [&](format::ContainerWriter& out) { round(ops, exact, rounded, out); });
      put_into_rounded_model(ops, pieces_.back());
    }
    return std::move(pieces_);
  }

 private:
  train::ComputeContext compute(const graph::Weights& weights) const {
    const int capacity = std::ranges::max_element(batches_, {}, &train::Batch::rows)->rows();
    return {job_.path, job_.graph, weights, job_.workers, job_.workers.count(), capacity};
  }

  const graph::WeightSpec& spec(WeightId weight) const { return job_.graph.weights[weight]; }

  std::span<const graph::Op> ops_led_by(ValueId leader) const {
    const std::span<const graph::Op> rest = std::span(job_.graph.ops).subspan(leader);
    return {rest.begin(), std::ranges::find_if(rest, [&](const graph::Op& op) {
              return op.kind != graph::OpKind::kLinear || spec(op.weight).leader != rest.front().weight;
            })};
  }

  // Uses the reference's activations, so the head corrects for no layer's errors.
  void round_head() {
    const std::span<const graph::Op> head = std::span(job_.graph.ops).last(1);
    take(head, [&](format::ContainerWriter& out) {
      CalibrationActivations exact(compute(exact_weights_),
                                   batches_.first((batches_.size() - 1) / kBatchesForOneOfHead + 1));
      exact.advance(head.front().output, [&] { report_(done_); });
      guide_.release();
      round(head, exact, exact, out);
    });
  }

  // Round-to-nearest: a lookup sums over no columns, so none can compensate for another's error.
  void round_embedding() {
    const WeightId weight = job_.graph.embedding();
    take(std::span(job_.graph.ops).first(1), [&](format::ContainerWriter& out) {
      const tensor::InputProfile input = tensor::InputProfile::flat(spec(weight).columns);
      out.add(format::multiplier_section(spec(weight).name), input.multiplier);
      out.begin(spec(weight).name, static_cast<std::uint32_t>(widths_[weight]));
      pack_matrix(job_, weight, widths_[weight], input, [&](Bytes panels) { append(panels, out); });
    });
  }

  // Half-strength smoothing: GPTQ makes large inputs less harmful, so less needs to move into the weights.
  std::vector<float> multiplier_for(WeightId leader) const {
    const tensor::Matrix& matrix = exact_weights_[leader].matrix;
    std::vector<float> multiplier(matrix.multiplier, matrix.multiplier + matrix.padded_columns());
    for (float& value : multiplier) value = std::sqrt(value);
    return multiplier;
  }

  void round(std::span<const graph::Op> ops, const CalibrationActivations& exact,
             const CalibrationActivations& rounded, format::ContainerWriter& out) {
    const WeightId leader = ops.front().weight;
    const std::vector<float> multiplier = multiplier_for(leader);
    const train::ComputeContext guide = compute(exact_weights_);
    const HessianStats evidence =
        gather_hessian(guide, exact, rounded, ops, multiplier, [&] { report_(done_); });
    const HessianCholesky cholesky(guide, evidence.products, spec(leader).columns, kDamping);
    out.add(format::multiplier_section(spec(leader).name), multiplier);
    for (std::size_t index = 0; index < ops.size(); ++index) {
      const WeightId weight = ops[index].weight;
      out.begin(spec(weight).name, static_cast<std::uint32_t>(widths_[weight]));
      quantize_with_gptq(job_, cholesky, {weight, widths_[weight], multiplier, evidence.shortfalls[index]},
                         [&](Bytes panels) { append(panels, out); });
    }
  }

  void append(Bytes panels, format::ContainerWriter& out) const {
    out.append(panels);
    report_(done_);
  }

  // Makes the work file with these ops' matrices, or loads it from an earlier run.
  void take(std::span<const graph::Op> ops, WorkFolder::Make make) {
    pieces_.push_back(work_.piece(spec(ops.front().weight).name, make));
    for (const graph::Op& op : ops)
      done_ += static_cast<double>(spec(op.weight).size()) / static_cast<double>(job_.graph.parameters());
  }

  // Not called for the embedding: its error differs for each token, so layers that corrected it for the
  // text's few tokens would harm all others.
  void put_into_rounded_model(std::span<const graph::Op> ops, const WorkFile& piece) {
    const std::string& leader = spec(ops.front().weight).name;
    for (const graph::Op& op : ops) {
      const graph::WeightSpec& own = spec(op.weight);
      rounded_weights_[op.weight].matrix =
          format::read_matrix(piece.file(), own.name, leader, own.rows, own.columns);
    }
  }

  const Job& job_;
  const WorkFile& guide_;
  const BitWidths& widths_;
  std::span<const train::Batch> batches_;
  const WorkFolder& work_;
  Report report_;
  graph::Weights exact_weights_;
  graph::Weights rounded_weights_;  // the reference's, for matrices not yet quantized
  std::vector<WorkFile> pieces_;
  double done_ = 0;
};

}  // namespace

std::vector<WorkFile> quantize_sequentially(const Job& job, const WorkFile& guide, const BitWidths& widths,
                                            std::span<const train::Batch> batches, const WorkFolder& work,
                                            Report report) {
  return SequentialGptq(job, guide, widths, batches, work, report).run();
}

}  // namespace kinglet::quantize
