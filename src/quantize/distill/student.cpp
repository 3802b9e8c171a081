#include "quantize/distill/student.h"

#include "tensor/quantize.h"
#include "train/compute/network.h"

namespace kinglet::quantize {
namespace {

using graph::WeightId;
using train::Rows;

constexpr int kWhitenerWarmupSteps = 12;  // in which every batch updates the whiteners
constexpr int kWhitenerUpdateInterval = 4;
constexpr float kInputPower = 1;
constexpr float kGradPower = 0.5F;

std::vector<WeightId> layer_matrices(const graph::Graph& graph) {
  std::vector<WeightId> weights;
  for (const graph::Op& op : std::span(graph.ops).first(graph.ops.size() - 1)) {
    if (op.is(graph::ops::kLinear)) weights.push_back(op.weight);
  }
  return weights;
}

WeightId last_norm(const graph::Graph& graph) { return graph.ops[graph.ops.back().inputs[0]].weight; }

int max_padded_width(const graph::Graph& graph) {
  return kernels::round_up(graph.max_width(), kernels::kPairColumns);
}

}  // namespace

Student::Student(runtime::Engine& engine, const SourceWeights* source, int capacity)
    : engine_(engine),
      weights_(engine.weights()),
      compute_{engine.cpu_path(),
               engine.graph(),
               weights_,
               engine.runner().workers(),
               engine.info().prompt_threads,
               capacity},
      gemm_(compute_, capacity),
      weight_grad_(compute_, gemm_, max_padded_width(engine.graph())),
      scratch_(arena_.make(capacity, Whitener::kMaxRank)) {
  const graph::Graph& graph = engine.graph();
  copy_sections();
  const auto gains_in = [&](const std::string& section, int count) {
    return Gains{std::span(section_data<float>(section), count), std::vector<float>(count)};
  };
  std::size_t largest = 0;
  for (const WeightId weight : layer_matrices(graph)) {
    const graph::WeightSpec& spec = graph.weights[weight];
    const std::string multiplier = format::multiplier_section(graph.weights[spec.leader].name);
    tensor::Matrix& matrix = weights_[weight].matrix;
    matrix.data = section_data<std::uint8_t>(spec.name);
    matrix.multiplier = section_data<float>(multiplier);
    matrices_.emplace(weight, TrainedMatrix{{compute_, weight, section_data<std::uint8_t>(spec.name), source},
                                            {spec.rows, kGradPower}});
    if (spec.leader == weight)
      inputs_.emplace(weight,
                      Input{gains_in(multiplier, spec.columns), {matrix.padded_columns(), kInputPower}});
    largest = std::max(largest, spec.rows * tensor::stride_for(matrix.padded_columns()));
  }
  gradient_ = arena_.make(static_cast<int>(largest / max_padded_width(graph)) + 1, max_padded_width(graph));
  last_norm_ = gains_in(graph.weights[last_norm(graph)].name, graph.hidden_size());
  weights_[last_norm(graph)].vector = last_norm_.values.data();
}

void Student::copy_sections() {
  const graph::Graph& graph = engine_.graph();
  const format::Container& file = engine_.file();
  std::size_t size = 0;
  const auto reserve = [&](const std::string& section) {
    offsets_[section] = size;
    size += format::ContainerWriter::bytes_for(file.section(section).size);  // keeps the alignment
  };
  reserve(graph.weights[last_norm(graph)].name);
  for (const WeightId weight : layer_matrices(graph)) {
    reserve(graph.weights[weight].name);
    if (graph.weights[weight].leader == weight)
      reserve(format::multiplier_section(graph.weights[weight].name));
  }
  trained_ = Pages(size);
  for (const auto& [section, offset] : offsets_)
    std::ranges::copy(file.checked(section), section_data<std::byte>(section));
}

void Student::begin_step(int step, const LearningRates& rates, int rows, Rows output, Rows gradient) {
  step_ = step;
  rates_ = rates;
  loaded_leader_ = graph::kNone;
  update_gains(last_norm_, rows, output, gradient);
}

void Student::update_gains(Gains& gains, int rows, Rows values, Rows gradient) const {
  constexpr int kChannels = 128;
  compute_.for_each_chunk(static_cast<int>(gains.values.size()), kChannels, [&](int first, int count, int) {
    std::array<float, kChannels> grads{};
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < count; ++i) grads[i] += values[row][first + i] * gradient[row][first + i];
    }
    for (int i = 0; i < count; ++i)
      update_scale(gains.values[first + i], grads[i], gains.mean_squares[first + i], rates_.scales, step_);
  });
}

bool Student::should_update_whiteners() const {
  return step_ <= kWhitenerWarmupSteps || step_ % kWhitenerUpdateInterval == 0;
}

void Student::load_input(WeightId leader, int rows, Rows input) {
  const tensor::Matrix& matrix = weights_[leader].matrix;
  const int columns = matrix.padded_columns();
  const Rows inputs = weight_grad_.load_inputs(rows, columns, [&](int row, float* rotated) {
    tensor::smooth_and_rotate(compute_.path, std::span(input[row], matrix.columns),
                              std::span(matrix.multiplier, columns), rotated);
    float square = 0;
    compute_.floats().dots(rotated, {rotated, false, 0, 1}, columns, &square);
    return square;
  });
  inputs_.at(leader).whitener.apply(compute_, inputs, rows, scratch_, should_update_whiteners());
  weight_grad_.pack_inputs();
  loaded_leader_ = leader;
}

void Student::backward(WeightId weight, int rows, Rows input, Rows output_gradient, Rows input_gradient) {
  const graph::WeightSpec& spec = compute_.graph.weights[weight];
  if (loaded_leader_ != spec.leader) load_input(spec.leader, rows, input);
  TrainedMatrix& entry = matrices_.at(weight);
  entry.grad_whitener.apply(compute_, weight_grad_.load_gradients(output_gradient, spec.rows), rows, scratch_,
                            should_update_whiteners());
  const Rows gradient = {gradient_.data, tensor::stride_for(weights_[spec.leader].matrix.padded_columns())};
  weight_grad_.multiply(0, spec.rows, gradient);
  entry.matrix.update(compute_, gradient, rates_, step_);
  // The backward pass reaches the leader last, so the input's gradient is complete.
  if (spec.leader == weight) update_gains(inputs_.at(weight).multiplier, rows, input, input_gradient);
}

std::vector<std::span<std::byte>> Student::state() {
  std::vector<std::span<std::byte>> parts = {trained()};
  const auto add = [&](auto&& values) { parts.push_back(std::as_writable_bytes(std::span(values))); };
  add(last_norm_.mean_squares);
  for (auto& [weight, entry] : matrices_) {
    add(entry.matrix.latents());
    add(entry.matrix.mean_squares());
    add(entry.grad_whitener.state());
  }
  for (auto& [leader, input] : inputs_) {
    add(input.multiplier.mean_squares);
    add(input.whitener.state());
  }
  return parts;
}

void Student::write(Bytes trained, format::ContainerWriter& out) const {
  for (const format::Section& section : engine_.file().sections()) {
    if (const auto found = offsets_.find(section.name); found != offsets_.end()) {
      out.begin(section.name, section.tag);
      out.append(trained.subspan(found->second, section.size));
    } else if (!format::is_description_section(section.name)) {
      out.copy(engine_.file(), section.name);
    }
  }
}

}  // namespace kinglet::quantize
