#include "graph/executor.h"

#include <algorithm>

namespace kinglet::graph {
namespace {

int max_input_width(const Graph& graph) {
  return std::ranges::max(graph.weights, {}, &WeightSpec::columns).columns;
}

void run_rowwise(const Pass& pass, const Op& op) {
  const kernels::FloatKernels& floats = *pass.path.floats;
  pass.for_each_row([&](int row, int /*worker*/) {
    const float* x = pass.value(op.inputs[0], row);
    float* out = pass.value(op.output, row);
    switch (op.kind) {
      case OpKind::kRmsNorm:
        for (int first = 0, size = pass.graph.weights[op.weight].columns; first < op.width; first += size)
          floats.rms_norm(x + first, pass.weights[op.weight].vector, op.epsilon, size, out + first);
        return;
      case OpKind::kRope:
        for (int first = 0; first < op.width;
             first += 2 * static_cast<int>(pass.graph.ropes[op.rope].size())) {
          pass.apply_rope(op.rope, row, x + first, out + first);
        }
        return;
      case OpKind::kSilu:
        return floats.silu(x, op.width, out);
      case OpKind::kGelu:
        return floats.gelu(x, op.width, out);
      case OpKind::kMultiply:
        return floats.multiply(x, pass.value(op.inputs[1], row), op.width, out);
      case OpKind::kAdd:
        return floats.add(x, pass.value(op.inputs[1], row), op.width, out);
      case OpKind::kEmbed:
      case OpKind::kLinear:
      case OpKind::kAttention:
      case OpKind::kConvolution:
        return;  // never planned as RowwiseStep, apart from step 0, which load_inputs() runs
    }
  });
}

void convolve(const Pass& pass, const ConvolutionStep& step) {
  const kernels::FloatKernels& floats = *pass.path.floats;
  const Op& op = pass.graph.ops[step.op];
  const int width = op.width;
  const int taps = pass.graph.layers[step.layer].taps;
  const auto input = [&](int row, int back) {
    return static_cast<ConvolutionState&>(*(*pass.rows[row]->states)[step.layer])
        .input(pass.rows[row]->position - back);
  };
  const std::uint64_t multiplies = std::uint64_t{1} * taps * width;
  pass.traffic.weights += {multiplies * sizeof(float), multiplies * pass.row_count()};
  pass.for_each_row([&](int row, int /*worker*/) {
    const float* const x = pass.value(op.inputs[0], row);
    floats.multiply(x, x + 2 * width, width, input(row, 0));
  });
  pass.for_each_row([&](int row, int worker) {
    const float* const weights = pass.weights[op.weight].vector + (taps - 1) * width;
    float* const out = pass.value(op.output, row);
    float* const term = pass.memory[worker].row();
    floats.multiply(input(row, 0), weights, width, out);
    for (int back = 1; back < taps && input(row, back) != nullptr; ++back) {
      floats.multiply(input(row, back), weights - back * width, width, term);
      floats.add(out, term, width, out);
    }
    if (op.bias != kNone) floats.add(out, pass.weights[op.bias].vector, width, out);
    floats.multiply(out, pass.value(op.inputs[0], row) + width, width, out);
  });
}

// Copies `value` out for the rows that ask for it.
template <class Predicate>
void copy_outputs(const Pass& pass, ValueId value, const Predicate& needs_output) {
  for (int row = 0; row < pass.row_count(); ++row) {
    if (needs_output(*pass.rows[row]))
      std::copy_n(pass.value(value, row), pass.graph.ops[value].width, pass.rows[row]->output);
  }
}

bool has_hook_for(const Row& row, int depth) { return row.hook != nullptr && row.hook->wants(depth); }

void notify_hooks(const Pass& pass, ValueId value, int depth) {
  if (std::ranges::none_of(pass.rows, [&](const Row* row) { return has_hook_for(*row, depth); })) return;
  pass.for_each_row([&](int index, int /*worker*/) {
    const Row& row = *pass.rows[index];
    if (has_hook_for(row, depth)) row.hook->on_hidden_state(depth, row.position, pass.value(value, index));
  });
}

// Drops the rows that need no more steps, and compacts the live values to match.
template <class Predicate>
void keep_rows(const Pass& pass, const std::vector<ValueId>& live, const Predicate& keep) {
  int kept = 0;
  for (int row = 0; row < pass.row_count(); ++row) {
    if (!keep(*pass.rows[row])) continue;
    if (kept != row) {
      for (const ValueId value : live)
        std::copy_n(pass.value(value, row), pass.graph.ops[value].width, pass.value(value, kept));
    }
    pass.rows[kept++] = pass.rows[row];
  }
  pass.rows.resize(kept);
}

}  // namespace

Executor::Executor(const kernels::Kernels& path, const Graph& graph, Workers& workers, const Options& options)
    : path_(path),
      graph_(graph),
      workers_(workers),
      plan_(make_plan(graph, options.fuse)),
      limits_{options.capacity, max_input_width(graph), options.floats},
      buffer_(plan_.floats_per_row * options.capacity * sizeof(float)),
      angles_(angles_per_row(graph) * options.capacity),
      linear_op_(path, limits_),
      attention_op_(graph, options.capacity),
      bytes_(buffer_.bytes().size() + angles_.size() * sizeof(float) +
             workers.count() * tensor::TaskScratch::bytes(limits_) + LinearOp::bytes(limits_) +
             AttentionOp::bytes(graph, options.capacity)) {
  for (int worker = 0; worker < workers.count(); ++worker) memory_.emplace_back(limits_);
  rows_.reserve(options.capacity);
}

void Executor::free_scratch() const {
  buffer_.release();
  for (const tensor::TaskScratch& memory : memory_) memory.free();
  linear_op_.free_scratch();
}

void Executor::embed(const Weights& weights, int token, float* out, int worker) const {
  weights[graph_.embedding()].read_input(path_, token,
                                         static_cast<std::int8_t*>(memory_[worker].kernel_scratch()), out);
  graph_.scale_embedding(out);
}

void Executor::load_inputs(const Pass& pass, ValueId value) const {
  pass.for_each_row([&](int index, int worker) {
    const Row& row = *pass.rows[index];
    if (row.input == nullptr) return embed(pass.weights, row.token, pass.value(value, index), worker);
    std::copy_n(row.input, graph_.hidden_size(), pass.value(value, index));
  });
}

void Executor::run_step(const Pass& pass, const Step& step) {
  if (const auto* linear = std::get_if<LinearStep>(&step.work)) {
    linear_op_.run(pass, *linear);
  } else if (const auto* attention = std::get_if<AttentionStep>(&step.work)) {
    attention_op_.run(pass, *attention);
  } else if (const auto* convolution = std::get_if<ConvolutionStep>(&step.work)) {
    convolve(pass, *convolution);
  } else {
    run_rowwise(pass, graph_.ops[std::get<RowwiseStep>(step.work).op]);
  }
}

bool Executor::run(const Weights& weights, const Request& request) {
  rows_.clear();
  for (const Row& row : request.rows) {
    write_angles(graph_, row.position, angles_.data() + rows_.size() * angles_per_row(graph_));
    rows_.push_back(&row);
  }
  PhaseTraffic ignored_traffic;
  const Pass pass{
      path_,           graph_,     plan_,
      weights,         workers_,   memory_,
      request.threads, capacity(), buffer_.as<float>(),
      angles_,         rows_,      request.traffic != nullptr ? *request.traffic : ignored_traffic};
  const auto advance = [&](const Step& step) {
    if (request.stop && request.stop()) return false;
    if (rows_.empty()) return true;
    run_step(pass, step);
    for (const ValueId value : step.writes) {
      if (request.observer) request.observer(value, pass.value(value), pass.row_count());
    }
    return true;
  };
  const int layers = graph_.layer_count();
  const auto wants_final = [&](const Row& row) {
    return row.output_kind == OutputKind::kFinal || row.output_kind == OutputKind::kLogits ||
           (request.end_layer == layers && has_hook_for(row, layers));
  };

  load_inputs(pass, graph_.layers[request.first_layer].input);
  for (int layer = request.first_layer; layer < request.end_layer; ++layer) {
    const auto wants_this = [&](const Row& row) {
      return row.output_kind == OutputKind::kHidden && row.layer == layer;
    };
    for (int index = plan_.layer_starts[layer]; index < plan_.layer_starts[layer + 1]; ++index) {
      const Step& step = plan_.steps[index];
      if (!advance(step)) return false;
      // Once the last layer's state is written, only the rows that need an output run the rest of it.
      if (layer + 1 == request.end_layer && (std::holds_alternative<AttentionStep>(step.work) ||
                                             std::holds_alternative<ConvolutionStep>(step.work))) {
        keep_rows(pass, step.live, [&](const Row& row) { return wants_this(row) || wants_final(row); });
      }
    }
    copy_outputs(pass, graph_.layers[layer].output, wants_this);
    if (layer + 1 < request.end_layer) notify_hooks(pass, graph_.layers[layer].output, layer + 1);
  }

  keep_rows(pass, plan_.steps[plan_.layer_starts[request.end_layer] - 1].live, wants_final);
  if (rows_.empty()) return true;
  const std::size_t head = plan_.steps.size() - 1;
  for (std::size_t index = plan_.layer_starts.back(); index < head; ++index) {
    if (!advance(plan_.steps[index])) return false;
  }
  copy_outputs(pass, graph_.ops.back().inputs[0],
               [](const Row& row) { return row.output_kind == OutputKind::kFinal; });
  notify_hooks(pass, graph_.ops.back().inputs[0], layers);
  keep_rows(pass, plan_.steps[head - 1].live,
            [](const Row& row) { return row.output_kind == OutputKind::kLogits; });
  if (!rows_.empty()) linear_op_.run_head(pass, std::get<LinearStep>(plan_.steps[head].work));
  return true;
}

}  // namespace kinglet::graph
