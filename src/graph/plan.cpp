#include "graph/plan.h"

#include <algorithm>
#include <utility>

#include "tensor/matmul.h"

namespace kinglet::graph {
namespace {

class Fuser {
 public:
  Fuser(const Graph& graph, bool fuse)
      : graph_(graph), fuse_(fuse), readers_(graph.ops.size()), fused_(graph.ops.size()) {
    for (const Op& op : graph.ops) {
      for (const ValueId input : op.inputs) {
        if (input != kNone) readers_[input].push_back(op.output);
      }
    }
  }

  void add_steps(Plan& plan) {
    for (const Op& op : graph_.ops) {
      if (!fused_[op.output] && !fuses_into_reader(op))
        plan.steps.push_back(step_for(op, static_cast<int>(plan.layer_starts.size()) - 1));
      const std::size_t layer = plan.layer_starts.size();
      const ValueId boundary =
          layer < graph_.layers.size() ? graph_.layers[layer].input : graph_.layers.back().output;
      if (op.output == boundary) plan.layer_starts.push_back(static_cast<int>(plan.steps.size()));
    }
  }

 private:
  const Op& op(ValueId id) const { return graph_.ops[id]; }

  // The value's only reader, if it has this kind.
  ValueId only_reader(ValueId value, OpKind kind) const {
    return fuse_ && readers_[value].size() == 1 && op(readers_[value][0]).kind == kind ? readers_[value][0]
                                                                                       : kNone;
  }

  // The LM head's input is never fused away, since rows can ask for it as an output.
  bool feeds_one_linear_step(ValueId value) const {
    const std::vector<ValueId>& readers = readers_[value];
    return fuse_ && value != graph_.ops.back().inputs[0] && readers.size() <= tensor::Tiling::kMaxMatrices &&
           std::ranges::all_of(readers, [&](ValueId reader) { return op(reader).kind == OpKind::kLinear; });
  }

  bool can_fuse_rope(const Op& attention) const {
    const auto rope_of = [&](ValueId value) {
      return only_reader(value, OpKind::kAttention) == kNone ? kNone : op(value).rope;
    };
    return rope_of(attention.inputs[0]) != kNone &&
           rope_of(attention.inputs[0]) == rope_of(attention.inputs[1]);
  }

  bool fuses_into_reader(const Op& candidate) const {
    if (candidate.kind == OpKind::kRmsNorm) return feeds_one_linear_step(candidate.output);
    const ValueId attention = only_reader(candidate.output, OpKind::kAttention);
    return candidate.kind == OpKind::kRope && attention != kNone && can_fuse_rope(op(attention));
  }

  Step step_for(const Op& first, int layer) {
    if (first.kind == OpKind::kLinear) return linear_step(first);
    std::vector<ValueId> reads;
    for (const ValueId input : first.inputs) {
      if (input != kNone) reads.push_back(input);
    }
    if (first.kind == OpKind::kConvolution)
      return {ConvolutionStep{first.output, layer}, reads, {first.output}, {}};
    if (first.kind != OpKind::kAttention) return {RowwiseStep{first.output}, reads, {first.output}, {}};
    int rope = kNone;
    if (can_fuse_rope(first)) {
      rope = op(first.inputs[0]).rope;
      for (int i = 0; i < 2; ++i) reads[i] = op(first.inputs[i]).inputs[0];
    }
    return {
        AttentionStep{reads[0], reads[1], reads[2], rope, layer, first.output}, reads, {first.output}, {}};
  }

  Step linear_step(const Op& first) {
    LinearStep work{.input = first.inputs[0], .linears = {first.output}};
    if (feeds_one_linear_step(work.input)) {
      work.linears = readers_[work.input];
      if (op(work.input).kind == OpKind::kRmsNorm)
        work.norm = std::exchange(work.input, op(work.input).inputs[0]);
    }
    for (const ValueId linear : work.linears) fused_[linear] = true;
    if (work.linears.size() == 1) fuse_add(work);
    if (work.linears.size() == 2) fuse_gate(work);
    Step step{work, {work.input}, work.output == kNone ? work.linears : std::vector{work.output}, {}};
    if (work.residual != kNone) step.reads.push_back(work.residual);
    return step;
  }

  void fuse_add(LinearStep& work) {
    const ValueId add = only_reader(work.linears[0], OpKind::kAdd);
    if (add == kNone || op(add).inputs[0] >= work.linears[0]) return;  // the residual must exist already
    work.epilogue = LinearStep::Epilogue::kAdd;
    work.residual = op(add).inputs[0];
    work.output = add;
    fused_[add] = true;
  }

  void fuse_gate(LinearStep& work) {
    const ValueId gate =
        std::max(only_reader(work.linears[0], OpKind::kSilu), only_reader(work.linears[0], OpKind::kGelu));
    const ValueId product = only_reader(work.linears[1], OpKind::kMultiply);
    if (gate == kNone || product == kNone || only_reader(gate, OpKind::kMultiply) != product) return;
    work.epilogue = LinearStep::Epilogue::kGate;
    work.activation = op(gate).kind;
    work.output = product;
    fused_[gate] = fused_[product] = true;
  }

  const Graph& graph_;
  bool fuse_;
  std::vector<std::vector<ValueId>> readers_;
  std::vector<bool> fused_;
};

// Allocates first-fit by liveness. Outputs never alias inputs, except that a residual is added in place.
void assign_offsets(const Graph& graph, Plan& plan) {
  std::vector<std::size_t> last_read(graph.ops.size());
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    for (const ValueId value : plan.steps[index].reads) last_read[value] = index;
  }
  plan.offsets.resize(graph.ops.size());
  const auto end_of = [&](ValueId value) { return plan.offsets[value] + stride_for(graph.ops[value].width); };
  std::vector<ValueId> live;
  for (std::size_t index = 0; index + 1 < plan.steps.size(); ++index) {  // logits go straight to the caller
    Step& step = plan.steps[index];
    const auto* linear_step = std::get_if<LinearStep>(&step.work);
    for (const ValueId value : step.writes) {
      std::ranges::sort(live, {}, [&](ValueId other) { return plan.offsets[other]; });
      for (const ValueId other : live) {
        if (end_of(value) > plan.offsets[other])
          plan.offsets[value] = std::max(plan.offsets[value], end_of(other));
      }
      if (linear_step != nullptr && linear_step->residual != kNone &&
          last_read[linear_step->residual] == index) {
        plan.offsets[value] = plan.offsets[linear_step->residual];
      }
      plan.floats_per_row = std::max(plan.floats_per_row, end_of(value));
      live.push_back(value);
    }
    std::erase_if(live, [&](ValueId value) { return last_read[value] <= index; });
    step.live = live;
  }
}

}  // namespace

Plan make_plan(const Graph& graph, bool fuse) {
  Plan plan;
  Fuser(graph, fuse).add_steps(plan);
  assign_offsets(graph, plan);
  return plan;
}

}  // namespace kinglet::graph
