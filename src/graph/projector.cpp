#include "graph/projector.h"

#include <algorithm>

namespace kinglet::graph {
namespace {

using kernels::kPanelRows;
using kernels::Strided;
using tensor::Tiling;

constexpr std::size_t kReducedPerRow = Tiling::kMaxMatrices * Adapter::kMaxRank;

const Weight& weight_of(const Pass& pass, ValueId linear) {
  return pass.weights[pass.graph.ops[linear].weight];
}

// A task's rows of the matrix, without the last panel's padding.
int rows_in(const tensor::Matrix& matrix, Tiling::Task task) {
  return std::min(task.panels * kPanelRows, matrix.rows - task.first_panel * kPanelRows);
}

Strided<float> from_panel(Strided<float> rows, int panel) {
  return {rows.data + panel * kPanelRows, rows.stride};
}

}  // namespace

Projector::Projector(const kernels::Kernels& path, const tensor::BatchLimits& limits)
    : operand_(path, limits), reduced_(limits.tokens * kReducedPerRow * sizeof(float)) {}

std::size_t Projector::bytes(const tensor::BatchLimits& limits) {
  return tensor::Operand::bytes(limits) + limits.tokens * kReducedPerRow * sizeof(float);
}

float* Projector::reduced(int row, int linear) const {
  return reduced_.as<float>() + row * kReducedPerRow + linear * Adapter::kMaxRank;
}

void Projector::set_inputs(const Pass& pass, const Projection& step) {
  adapted_ = std::ranges::any_of(pass.rows, [](const Row* row) { return row->adapter != nullptr; });
  operand_.begin(weight_of(pass, step.linears[0]).matrix, pass.row_count());
  pass.for_each_row([&](int row, int worker) {
    const tensor::TaskMemory& memory = pass.memory[worker];
    const float* input = pass.value(step.input, row);
    if (step.norm != kNone) {
      const Op& norm = pass.graph.ops[step.norm];
      pass.path.floats->rms_norm(input, pass.weights[norm.weight].vector, norm.epsilon, norm.width,
                                 memory.row());
      input = memory.row();
    }
    if (const Adapter* adapter = pass.rows[row]->adapter) {
      for (int linear = 0; linear < std::ssize(step.linears); ++linear) {
        const WeightId weight = pass.graph.ops[step.linears[linear]].weight;
        if (adapter->adapts(weight)) adapter->reduce(weight, input, reduced(row, linear));
      }
    }
    operand_.set(row, input, memory);
  });
}

// One linear operation's whole result for a task: product, bias and adapters.
void Projector::multiply(const Pass& pass, const Projection& step, int linear, Tiling::Task task, int worker,
                         Strided<float> out) const {
  const Op& op = pass.graph.ops[step.linears[linear]];
  const tensor::Matrix& matrix = pass.weights[op.weight].matrix;
  operand_.multiply(matrix, task.first_panel, task.panels, pass.memory[worker], out);
  if (op.bias == kNone && !adapted_) return;
  const int first = task.first_panel * kPanelRows;
  for (int row = 0; row < pass.row_count(); ++row) {
    float* results = out.data + row * out.stride;
    if (op.bias != kNone)
      pass.path.floats->add(results, pass.weights[op.bias].vector + first, rows_in(matrix, task), results);
    const Adapter* adapter = pass.rows[row]->adapter;
    if (adapter != nullptr && adapter->adapts(op.weight)) {
      adapter->add(op.weight, reduced(row, linear), first, rows_in(matrix, task), results);
    }
  }
}

void Projector::run(const Pass& pass, const Projection& step) {
  set_inputs(pass, step);
  const bool stores = step.finish == Projection::Finish::kStore;
  Tiling tiling;
  for (std::size_t i = 0; i < (stores ? step.linears.size() : 1); ++i) {
    tiling.add(weight_of(pass, step.linears[i]).matrix, kernels::kTaskPanels);
  }
  tiling.balance(pass.threads);
  const int rows = pass.row_count();
  pass.workers.parallel_for(
      tiling.tasks(), pass.threads, [this, &pass, &step, tiling, stores, rows](int index, int worker) {
        const Tiling::Task task = tiling.task(index);
        if (stores) {
          multiply(pass, step, task.matrix, task, worker,
                   from_panel(pass.value(step.linears[task.matrix]), task.first_panel));
          return;
        }
        const Strided<float> first = pass.memory[worker].tile(0);
        multiply(pass, step, 0, task, worker, first);
        Strided<float> second = pass.memory[worker].tile(1);
        auto* finish = pass.path.floats->silu_times;
        if (step.finish == Projection::Finish::kGate) {
          multiply(pass, step, 1, task, worker, second);
        } else {
          second = from_panel(pass.value(step.residual), task.first_panel);
          finish = pass.path.floats->add;
        }
        const Strided<float> out = from_panel(pass.value(step.output), task.first_panel);
        for (int row = 0; row < rows; ++row) {
          finish(first.data + row * first.stride, second.data + row * second.stride, task.panels * kPanelRows,
                 out.data + row * out.stride);
        }
      });
}

void Projector::run_head(const Pass& pass, const Projection& step) {
  set_inputs(pass, step);
  const Weight& head = weight_of(pass, step.linears[0]);
  Tiling tiling;
  tiling.add(head.matrix, kernels::kTaskPanels);
  tiling.add(head.extra, kernels::kTaskPanels);
  pass.workers.parallel_for(tiling.tasks(), pass.threads, [&](int index, int worker) {
    const Tiling::Task task = tiling.task(index);
    const Strided<float> tile = pass.memory[worker].tile(0);
    const bool extra = task.matrix == 1;
    if (extra) {
      operand_.multiply(head.extra, task.first_panel, task.panels, pass.memory[worker], tile);
    } else {
      multiply(pass, step, 0, task, worker, tile);
    }
    const int first = (extra ? head.matrix.rows : 0) + task.first_panel * kPanelRows;
    for (int row = 0; row < pass.row_count(); ++row) {
      std::copy_n(tile.data + row * tile.stride, rows_in(extra ? head.extra : head.matrix, task),
                  pass.rows[row]->output + first);
    }
  });
}

}  // namespace kinglet::graph
