#include "quantize/gptq/activations.h"

namespace kinglet::quantize {

using graph::ValueId;

CalibrationActivations::CalibrationActivations(const train::ComputeContext& compute,
                                               std::span<const train::Batch> batches)
    : compute_(compute),
      batches_(batches),
      products_(compute, train::Network::widest_matrix(compute.graph)),
      network_(compute, products_) {
  for (const train::Batch& batch : batches) {
    for (const train::Span& span : batch.spans) {
      starts_text_.push_back(1);
      starts_text_.resize(starts_text_.size() + span.count - 1);
    }
  }
  int columns = 0;
  for (const ValueId op : leading_ops(compute.graph)) {
    const Held last = held_before(op).back();
    columns = std::max(columns, last.column + last.width);
  }
  values_ = tables_.make(tokens(), columns);
}

std::vector<CalibrationActivations::Held> CalibrationActivations::held_before(ValueId op) const {
  std::vector<Held> held;
  for (int id = 0, column = 0; id < op; ++id) {
    if (network_.last_reader(id) < op) continue;
    held.push_back({id, column, compute_.graph.ops[id].width});
    column += held.back().width;
  }
  return held;
}

void CalibrationActivations::advance(ValueId to, FunctionRef<void()> between) {
  std::vector<Held> next = held_before(to);
  int first = 0;
  for (const train::Batch& batch : batches_) {
    compute_.for_each_row(batch.rows(), [&](int row, int) {
      for (const Held& held : held_)
        std::copy_n(values_[first + row] + held.column, held.width, network_.value(held.id)[row]);
    });
    network_.run_part(batch, place_, to);
    compute_.for_each_row(batch.rows(), [&](int row, int) {
      for (const Held& held : next)
        std::copy_n(network_.value(held.id)[row], held.width, values_[first + row] + held.column);
    });
    first += batch.rows();
    between();
  }
  held_ = std::move(next);
  place_ = to;
}

train::Rows CalibrationActivations::value(ValueId id) const {
  const auto found = std::ranges::find(held_, id, &Held::id);
  return found == held_.end() ? train::Rows() : values_.from(0, found->column);
}

std::vector<ValueId> leading_ops(const graph::Graph& graph) {
  std::vector<ValueId> ops;
  for (const graph::Op& op : graph.ops) {
    if (op.kind == graph::OpKind::kLinear && graph.weights[op.weight].leader == op.weight)
      ops.push_back(op.output);
  }
  return ops;
}

}  // namespace kinglet::quantize
