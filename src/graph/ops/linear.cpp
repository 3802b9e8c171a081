// The linear op: weight * input + bias, plus each row's LoRA adapter. One parallel phase normalizes and
// quantizes the inputs. A second multiplies, and applies each tile's epilogue while it is in the CPU's cache.
#include <algorithm>
#include <utility>

#include "graph/pass.h"
#include "graph/soft_cap.h"
#include "tensor/two_stage_head.h"

namespace kinglet::graph::ops {
namespace {

using tensor::Rows;
using tensor::Task;

constexpr std::size_t kLowRankPerRow = tensor::Tiling::kMaxMatrices * Adapter::kMaxRank;
// A row has an adapter on the head or a scan, but not both, so they share its scratch.
static_assert(kLowRankPerRow * sizeof(float) == tensor::TwoStageHead::kRowWords * sizeof(std::uint64_t));

class LinearStep {
 public:
  LinearStep(const Pass& pass, const Step& step)
      : pass_(pass), step_(step), count_(static_cast<int>(step.ops.size())) {
    // Most steps have no adapter, and their tasks can then skip the check on each row.
    for (int index = 0; index < count_ && !adapted_; ++index) {
      adapted_ = std::ranges::any_of(pass.rows, [&](const Row* row) { return adapts(*row, op(index)); });
    }
  }

  void run(RowFunction prologue) const {
    if (step_.epilogue == Epilogue::kLogits) return run_head(prologue);
    count_work();
    set_inputs(prologue);
    tensor::Tiling tiling = pass_.linear.tiling();
    for (int index = 0; index < (step_.epilogue == Epilogue::kStore ? count_ : 1); ++index)
      tiling.add(weight(index).matrix);
    pass_.linear.for_each_task(tiling, [this](const Task& task, int worker) { run_task(task, worker); });
    for (int index = 0; index < count_; ++index) {
      if (pass_.trains(op(index)))
        pass_.trainable->forward(op(index).weight, pass_.row_count(), pass_.input(op(index), 0),
                                 pass_.output(op(index)));
    }
  }

 private:
  static bool adapts(const Row& row, const Op& op) {
    return row.adapter != nullptr && row.adapter->adapts(op.weight);
  }
  const Op& op(int index) const { return pass_.graph.ops[step_.ops[index]]; }
  const Weight& weight(int index) const { return pass_.weights[op(index).weight]; }
  // A row's LoRA down projection.
  float* low_rank(int row, int index) const {
    return static_cast<float*>(pass_.scratch) + row * kLowRankPerRow + index * Adapter::kMaxRank;
  }

  void count_work() const {
    const tensor::Matrix& first = weight(0).matrix;
    const int vectors = (first.is_float() ? 0 : 1) + (step_.norm == kNone ? 0 : 1);  // smoothing and the norm
    pass_.traffic.weights.bytes += sizeof(float) * first.columns * vectors;
    for (int index = 0; index < count_; ++index) {
      pass_.traffic.weights += weight(index).matrix.work_for(pass_.row_count());
      const Adapter* last = nullptr;
      for (int row = 0; adapted_ && row < pass_.row_count(); ++row) {
        const Adapter* const adapter = pass_.rows[row]->adapter;
        if (adapter == nullptr) continue;
        const Work work = adapter->work_for(op(index).weight);
        pass_.traffic.adapters += {std::exchange(last, adapter) == adapter ? 0 : work.bytes, work.operations};
      }
    }
  }

  const float* normalized_input(int row, int worker) const {
    const float* const input = pass_.value(step_.inputs[0])[row];
    if (step_.norm == kNone) return input;
    const Op& norm = pass_.graph.ops[step_.norm];
    float* const normalized = pass_.linear.scratch(worker).row();
    pass_.floats().rms_norm(input, pass_.weights[norm.weight].vector, norm.constant, norm.width, normalized);
    return normalized;
  }

  void set_inputs(RowFunction prologue) const {
    pass_.linear.begin_forward(weight(0).matrix, pass_.row_count());
    pass_.for_each_row([&](int row, int worker) {
      if (prologue) prologue(row, worker);
      const float* const input = normalized_input(row, worker);
      for (int index = 0; adapted_ && index < count_; ++index) {
        if (adapts(*pass_.rows[row], op(index)))
          pass_.rows[row]->adapter->project_down(op(index).weight, input, low_rank(row, index));
      }
      pass_.linear.set(row, input, worker);
    });
  }

  const float* bias(int index) const {
    return op(index).bias == kNone ? nullptr : pass_.weights[op(index).bias].vector;
  }

  // One op's tile for a task: matmul, bias and adapters.
  Rows multiply(int index, const Task& task, int worker, int which = 0) const {
    const Op& linear = op(index);
    const Rows tile = pass_.linear.multiply(weight(index).matrix, task, worker, which, bias(index));
    for (int row = 0; adapted_ && row < pass_.row_count(); ++row) {
      if (!adapts(*pass_.rows[row], linear)) continue;
      task.for_each_run(weight(index).matrix.rows, [&](int tile_column, int first, int count) {
        pass_.rows[row]->adapter->add_up_projection(linear.weight, low_rank(row, index), first, count,
                                                    tile[row] + tile_column);
      });
    }
    return tile;
  }

  void run_task(const Task& task, int worker) const {
    const Epilogue epilogue = step_.epilogue;
    const Rows out = pass_.value(epilogue == Epilogue::kStore ? step_.ops[task.matrix] : step_.output);
    if (epilogue == Epilogue::kStore && !adapted_ &&
        pass_.linear.multiply_into(out, weight(task.matrix).matrix, task, worker, bias(task.matrix)))
      return;
    const Rows tile = multiply(task.matrix, task, worker);
    const Rows up = epilogue == Epilogue::kGate ? multiply(1, task, worker, 1) : Rows();
    const Rows residual = epilogue == Epilogue::kAdd ? pass_.value(step_.residual) : Rows();
    const kernels::FloatKernels& floats = pass_.floats();
    pass_.linear.for_each_result(
        task, op(task.matrix).width, out,
        [&](int row, int tile_column, int first, int count) {
          const float* const results = tile[row] + tile_column;
          if (epilogue == Epilogue::kStore) std::copy_n(results, count, out[row] + first);
          if (epilogue == Epilogue::kAdd) floats.add(results, residual[row] + first, count, out[row] + first);
          if (epilogue == Epilogue::kActivate)
            (floats.*step_.activation->ungated)(results, count, out[row] + first);
          if (epilogue == Epilogue::kGate)
            (floats.*step_.activation->gated)(results, up[row] + tile_column, count, out[row] + first);
        },
        residual);
  }

  void run_head(RowFunction prologue) const {
    const Weight& head = weight(0);
    // An adapter on the head changes the logits in ways that the scan does not know.
    const auto is_scanned = [&](const Row* row) { return row->top_logits_only && !adapts(*row, op(0)); };
    const auto logits = [&](int row) {
      return is_scanned(pass_.rows[row]) ? pass_.rows[row]->output : nullptr;
    };
    const tensor::TwoStageHead two_stage(
        pass_.floats(), pass_.linear, head.matrix, head.scan,
        {pass_.row_count(), logits, static_cast<std::uint64_t*>(pass_.scratch), pass_.traffic.weights});
    const bool scans = !head.scan.empty() && std::ranges::any_of(pass_.rows, is_scanned);
    if (scans) {
      pass_.linear.begin_forward(head.scan.matrix, pass_.row_count());
      pass_.for_each_row([&](int row, int worker) {
        if (prologue) prologue(row, worker);
        head.scan.set_input(pass_.floats(), pass_.linear, row, normalized_input(row, worker), worker);
      });
      two_stage.choose_panels();
    }
    set_inputs(scans ? RowFunction() : prologue);
    if (scans && std::ranges::all_of(pass_.rows, is_scanned)) {
      two_stage.multiply_chosen(
          [&](float* values, int count) { soft_cap(pass_.floats(), pass_.graph.logit_cap, values, count); });
    } else {
      multiply_whole_head();
    }
    if (scans) two_stage.mask_others();
  }

  // With a vocabulary pack's extra rows after the head's own.
  void multiply_whole_head() const {
    count_work();
    const Weight& head = weight(0);
    pass_.traffic.weights += head.extra_outputs.work_for(pass_.row_count());
    tensor::Tiling tiling = pass_.linear.tiling();
    tiling.add(head.matrix);
    tiling.add(head.extra_outputs);
    pass_.linear.for_each_task(tiling, [&](const Task& task, int worker) {
      const bool extra = task.matrix == 1;
      const Rows tile =
          extra ? pass_.linear.multiply(head.extra_outputs, task, worker) : multiply(0, task, worker);
      task.for_each_run(
          (extra ? head.extra_outputs : head.matrix).rows, [&](int tile_column, int first, int count) {
            for (int row = 0; row < pass_.row_count(); ++row) {
              float* const logits = pass_.rows[row]->output + first;
              if (extra) {
                pass_.floats().add(tile[row] + tile_column, head.extra_biases + first, count,
                                   logits + head.matrix.rows);
              } else {
                std::copy_n(tile[row] + tile_column, count, logits);
              }
              soft_cap(pass_.floats(), pass_.graph.logit_cap, logits + (extra ? head.matrix.rows : 0), count);
            }
          });
    });
  }

  const Pass& pass_;
  const Step& step_;
  int count_;
  bool adapted_ = false;
};

void linear_backward(const Pass& pass, const Op& op, RowFunction prologue) {
  const tensor::Matrix& matrix = pass.weights[op.weight].matrix;
  const Rows output_gradient = pass.gradient(op.output);
  const Rows input_gradient = pass.gradient(op.inputs[0]);
  pass.linear.begin_backward(matrix, pass.row_count());
  pass.for_each_row([&](int row, int worker) {
    if (prologue) prologue(row, worker);
    pass.linear.set(row, output_gradient[row], worker);
  });
  pass.linear.backward(matrix, input_gradient, pass.has_gradient(op, 0));
  if (pass.trains(op))
    pass.trainable->backward(op.weight, pass.row_count(), pass.input(op, 0), output_gradient, input_gradient);
}

}  // namespace

const OpType kLinear = {
    .name = "linear",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          if (op.weight == kNone) return 0;
          const WeightSpec& spec = graph.weights[op.weight];
          const bool fits = spec.columns == graph.ops[op.inputs[0]].width &&
                            (op.bias == kNone || graph.weights[op.bias].columns == spec.rows);
          return fits ? spec.rows : 0;
        },
    .forward = [](const Pass& pass, const Step& step,
                  RowFunction prologue) { LinearStep(pass, step).run(prologue); },
    .backward = linear_backward,
    .scratch_bytes =
        [](const Graph& /*graph*/, const Op& /*op*/, const PassLimits& limits) {
          return limits.training ? 0 : limits.rows * kLowRankPerRow * sizeof(float);
        },
    .backward_reads_inputs = false,  // unless it is trained
};

}  // namespace kinglet::graph::ops
