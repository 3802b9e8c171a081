#include "graph/linear_op.h"

#include <algorithm>
#include <utility>

namespace kinglet::graph {
namespace {

using kernels::Strided;
using tensor::Task;
using tensor::Tiling;

constexpr std::size_t kLowRankPerRow = Tiling::kMaxMatrices * Adapter::kMaxRank;

const Weight& weight_of(const Pass& pass, ValueId linear) {
  return pass.weights[pass.graph.ops[linear].weight];
}

void count_work(const Pass& pass, const LinearStep& step, bool adapted) {
  const tensor::Matrix& first = weight_of(pass, step.linears[0]).matrix;
  const int vectors =
      (first.is_float() ? 0 : 1) + (step.norm == kNone ? 0 : 1);  // the smoothing multiplier and the norm
  pass.traffic.weights.bytes += sizeof(float) * first.columns * vectors;
  for (const ValueId linear : step.linears) {
    pass.traffic.weights += weight_of(pass, linear).matrix.work_for(pass.row_count());
    const Adapter* last = nullptr;
    for (int row = 0; adapted && row < pass.row_count(); ++row) {
      const Adapter* const adapter = pass.rows[row]->adapter;
      if (adapter == nullptr) continue;
      const Work work = adapter->work_for(pass.graph.ops[linear].weight);
      pass.traffic.adapters += {std::exchange(last, adapter) == adapter ? 0 : work.bytes, work.operations};
    }
  }
}

}  // namespace

LinearOp::LinearOp(const kernels::Kernels& path, const tensor::BatchLimits& limits)
    : operand_(path, limits), low_rank_(limits.tokens * kLowRankPerRow * sizeof(float)) {}

std::size_t LinearOp::bytes(const tensor::BatchLimits& limits) {
  return tensor::MatmulInput::bytes(limits) + limits.tokens * kLowRankPerRow * sizeof(float);
}

float* LinearOp::low_rank(int row, int linear) const {
  return low_rank_.as<float>() + row * kLowRankPerRow + linear * Adapter::kMaxRank;
}

void LinearOp::set_inputs(const Pass& pass, const LinearStep& step) {
  // Most steps have no adapter, and their tasks can then skip the check on each row.
  adapted_ = std::ranges::any_of(pass.rows, [&](const Row* row) {
    return row->adapter != nullptr && std::ranges::any_of(step.linears, [&](ValueId linear) {
             return row->adapter->adapts(pass.graph.ops[linear].weight);
           });
  });
  count_work(pass, step, adapted_);
  operand_.begin(weight_of(pass, step.linears[0]).matrix, pass.row_count());
  pass.for_each_row([&](int row, int worker) {
    const tensor::TaskScratch& memory = pass.memory[worker];
    const float* input = pass.value(step.input, row);
    if (step.norm != kNone) {
      const Op& norm = pass.graph.ops[step.norm];
      pass.path.floats->rms_norm(input, pass.weights[norm.weight].vector, norm.epsilon, norm.width,
                                 memory.row());
      input = memory.row();
    }
    if (const Adapter* adapter = pass.rows[row]->adapter; adapted_ && adapter != nullptr) {
      for (int linear = 0; linear < std::ssize(step.linears); ++linear) {
        const WeightId weight = pass.graph.ops[step.linears[linear]].weight;
        if (adapter->adapts(weight)) adapter->project_down(weight, input, low_rank(row, linear));
      }
    }
    operand_.set(row, input, memory);
  });
}

// Computes one linear op's tile for a task: matmul, bias and adapters.
void LinearOp::multiply(const Pass& pass, const LinearStep& step, int linear, const Task& task, int worker,
                        Strided<float> tile) const {
  const Op& op = pass.graph.ops[step.linears[linear]];
  const tensor::Matrix& matrix = pass.weights[op.weight].matrix;
  operand_.multiply(matrix, task, pass.memory[worker], tile);
  if (op.bias == kNone && !adapted_) return;
  for (int row = 0; row < pass.row_count(); ++row) {
    const Adapter* adapter = pass.rows[row]->adapter;
    const bool adapts = adapter != nullptr && adapter->adapts(op.weight);
    task.for_each_run(matrix.rows, [&](int tile_column, int first, int count) {
      float* results = tile.data + row * tile.stride + tile_column;
      if (op.bias != kNone)
        pass.path.floats->add(results, pass.weights[op.bias].vector + first, count, results);
      if (adapts) adapter->add_up_projection(op.weight, low_rank(row, linear), first, count, results);
    });
  }
}

void LinearOp::run_task(const Pass& pass, const LinearStep& step, const Task& task, int worker) const {
  using enum LinearStep::Epilogue;
  const Strided<float> tile = pass.memory[worker].tile(0);
  const Strided<float> up = pass.memory[worker].tile(1);
  multiply(pass, step, task.matrix, task, worker, tile);
  if (step.epilogue == kGate) multiply(pass, step, 1, task, worker, up);
  const ValueId output = step.epilogue == kStore ? step.linears[task.matrix] : step.output;
  const Strided<float> out = pass.value(output);
  const Strided<float> residual = step.epilogue == kAdd ? pass.value(step.residual) : out;
  const kernels::FloatKernels& floats = *pass.path.floats;
  const auto gated = step.activation == OpKind::kGelu ? floats.gelu_times : floats.silu_times;
  task.for_each_run(pass.graph.ops[output].width, [&](int tile_column, int first, int count) {
    for (int row = 0; row < pass.row_count(); ++row) {
      const float* results = tile.data + row * tile.stride + tile_column;
      float* target = out.data + row * out.stride + first;
      if (step.epilogue == kStore) std::copy_n(results, count, target);
      if (step.epilogue == kAdd)
        floats.add(results, residual.data + row * residual.stride + first, count, target);
      if (step.epilogue == kGate) gated(results, up.data + row * up.stride + tile_column, count, target);
    }
  });
}

void LinearOp::run(const Pass& pass, const LinearStep& step) {
  set_inputs(pass, step);
  Tiling tiling(operand_.prefers_spacing());
  for (std::size_t i = 0; i < (step.epilogue == LinearStep::Epilogue::kStore ? step.linears.size() : 1);
       ++i) {
    tiling.add(weight_of(pass, step.linears[i]).matrix);
  }
  tiling.balance(pass.threads);
  pass.workers.parallel_for(tiling.tasks(), pass.threads,
                            [this, &pass, &step, tiling](int index, int worker) {
                              run_task(pass, step, tiling.task(index), worker);
                            });
}

void LinearOp::run_head(const Pass& pass, const LinearStep& step) {
  set_inputs(pass, step);
  const Weight& head = weight_of(pass, step.linears[0]);
  pass.traffic.weights += head.extra_outputs.work_for(pass.row_count());
  Tiling tiling(operand_.prefers_spacing());
  tiling.add(head.matrix);
  tiling.add(head.extra_outputs);
  pass.workers.parallel_for(tiling.tasks(), pass.threads, [&](int index, int worker) {
    const Task task = tiling.task(index);
    const Strided<float> tile = pass.memory[worker].tile(0);
    const bool extra = task.matrix == 1;
    if (extra) {
      operand_.multiply(head.extra_outputs, task, pass.memory[worker], tile);
    } else {
      multiply(pass, step, 0, task, worker, tile);
    }
    task.for_each_run(
        (extra ? head.extra_outputs : head.matrix).rows, [&](int tile_column, int first, int count) {
          for (int row = 0; row < pass.row_count(); ++row) {
            const float* const results = tile.data + row * tile.stride + tile_column;
            float* const logits = pass.rows[row]->output + first;
            if (extra) {
              pass.path.floats->add(results, head.extra_biases + first, count, logits + head.matrix.rows);
            } else {
              std::copy_n(results, count, logits);
            }
          }
        });
  });
}

}  // namespace kinglet::graph
