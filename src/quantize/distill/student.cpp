#include "quantize/distill/student.h"

#include "tensor/quantize.h"
#include "train/compute/network.h"

namespace kinglet::quantize {
namespace {

using graph::WeightId;
using train::Rows;

constexpr int kStepsToSettle = 12;  // in which every batch updates the whiteners
constexpr int kStepsBetweenLearning = 4;
constexpr float kInputPower = 1;
constexpr float kSlopePower = 0.5F;

std::vector<WeightId> layer_matrices(const graph::Graph& graph) {
  std::vector<WeightId> weights;
  for (const graph::Op& op : std::span(graph.ops).first(graph.ops.size() - 1)) {
    if (op.kind == graph::OpKind::kLinear) weights.push_back(op.weight);
  }
  return weights;
}

WeightId last_norm(const graph::Graph& graph) { return graph.ops[graph.ops.back().inputs[0]].weight; }

int widest(const graph::Graph& graph) {
  return kernels::round_up(train::Network::widest_matrix(graph), kernels::kPairColumns);
}

}  // namespace

Student::Student(runtime::Engine& engine, const SourceWeights* floats, int capacity)
    : engine_(engine),
      weights_(engine.weights()),
      compute_{engine.path(), engine.graph(), weights_, engine.workers(), engine.info().prompt_threads,
               capacity},
      gemm_(compute_, capacity),
      product_(compute_, gemm_, widest(engine.graph())),
      scratch_(tables_.make(capacity, Whitener::kMaxRank)) {
  const graph::Graph& graph = engine.graph();
  copy_sections();
  const auto gains_in = [&](const std::string& section, int count) {
    return Gains{std::span(own<float>(section), count), std::vector<float>(count)};
  };
  std::size_t largest = 0;
  for (const WeightId weight : layer_matrices(graph)) {
    const graph::WeightSpec& spec = graph.weights[weight];
    const std::string multiplier = format::multiplier_section(graph.weights[spec.leader].name);
    tensor::Matrix& matrix = weights_[weight].matrix;
    matrix.data = own<std::uint8_t>(spec.name);
    matrix.multiplier = own<float>(multiplier);
    learners_.emplace(
        weight, Learner{{compute_, weight, own<std::uint8_t>(spec.name), floats}, {spec.rows, kSlopePower}});
    if (spec.leader == weight)
      inputs_.emplace(weight,
                      Input{gains_in(multiplier, spec.columns), {matrix.padded_columns(), kInputPower}});
    largest = std::max(largest, spec.rows * graph::stride_for(matrix.padded_columns()));
  }
  gradient_ = tables_.make(static_cast<int>(largest / widest(graph)) + 1, widest(graph));
  last_norm_ = gains_in(graph.weights[last_norm(graph)].name, graph.hidden_size());
  weights_[last_norm(graph)].vector = last_norm_.values.data();
}

void Student::copy_sections() {
  const graph::Graph& graph = engine_.graph();
  const format::Container& file = engine_.file();
  std::size_t size = 0;
  const auto place = [&](const std::string& section) {
    offsets_[section] = size;
    size += format::ContainerWriter::bytes_for(file.section(section).size);  // keeps the alignment
  };
  place(graph.weights[last_norm(graph)].name);
  for (const WeightId weight : layer_matrices(graph)) {
    place(graph.weights[weight].name);
    if (graph.weights[weight].leader == weight) place(format::multiplier_section(graph.weights[weight].name));
  }
  learnt_ = Pages(size);
  for (const auto& [section, offset] : offsets_)
    std::ranges::copy(file.checked(section), own<std::byte>(section));
}

void Student::begin_step(int step, const Rates& rates, int rows, Rows output, Rows gradient) {
  step_ = step;
  rates_ = rates;
  taken_ = graph::kNone;
  learn_gains(last_norm_, rows, output, gradient);
}

void Student::learn_gains(Gains& gains, int rows, Rows values, Rows gradient) const {
  constexpr int kChannels = 128;
  compute_.for_each_part(static_cast<int>(gains.values.size()), kChannels, [&](int first, int count, int) {
    std::array<float, kChannels> slopes{};
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < count; ++i) slopes[i] += values[row][first + i] * gradient[row][first + i];
    }
    for (int i = 0; i < count; ++i)
      nudge(gains.values[first + i], slopes[i], gains.mean_squares[first + i], rates_.of_scales, step_);
  });
}

bool Student::whiteners_learn() const {
  return step_ <= kStepsToSettle || step_ % kStepsBetweenLearning == 0;
}

void Student::take_input(WeightId leader, int rows, Rows input) {
  const tensor::Matrix& matrix = weights_[leader].matrix;
  const int columns = matrix.padded_columns();
  const Rows inputs = product_.take_inputs(rows, columns, [&](int row, float* rotated) {
    tensor::transform(compute_.path, std::span(input[row], matrix.columns),
                      std::span(matrix.multiplier, columns), rotated);
    float square = 0;
    compute_.floats().dots(rotated, {rotated, false, 0, 1}, columns, &square);
    return square;
  });
  inputs_.at(leader).values.apply(compute_, inputs, rows, scratch_, whiteners_learn());
  product_.pack_inputs();
  taken_ = leader;
}

void Student::backward(WeightId weight, int rows, Rows input, Rows output_gradient, Rows input_gradient) {
  const graph::WeightSpec& spec = compute_.graph.weights[weight];
  if (taken_ != spec.leader) take_input(spec.leader, rows, input);
  Learner& learner = learners_.at(weight);
  learner.slopes.apply(compute_, product_.take_gradients(output_gradient, spec.rows), rows, scratch_,
                       whiteners_learn());
  const Rows gradient = {gradient_.data, graph::stride_for(weights_[spec.leader].matrix.padded_columns())};
  product_.multiply(0, spec.rows, gradient);
  learner.matrix.learn(compute_, gradient, rates_, step_);
  // The backward pass reaches the leader last, so the input's gradient is complete.
  if (spec.leader == weight) learn_gains(inputs_.at(weight).multiplier, rows, input, input_gradient);
}

std::vector<std::span<std::byte>> Student::state() {
  std::vector<std::span<std::byte>> parts = {learnt()};
  const auto add = [&](auto&& numbers) { parts.push_back(std::as_writable_bytes(std::span(numbers))); };
  add(last_norm_.mean_squares);
  for (auto& [weight, learner] : learners_) {
    add(learner.matrix.latents());
    add(learner.matrix.mean_squares());
    add(learner.slopes.state());
  }
  for (auto& [leader, input] : inputs_) {
    add(input.multiplier.mean_squares);
    add(input.values.state());
  }
  return parts;
}

void Student::write(Bytes learnt, format::ContainerWriter& out) const {
  for (const format::Section& section : engine_.file().sections()) {
    if (const auto found = offsets_.find(section.name); found != offsets_.end()) {
      out.begin(section.name, section.tag);
      out.append(learnt.subspan(found->second, section.size));
    } else if (!format::is_of_description(section.name)) {
      out.copy(engine_.file(), section.name);
    }
  }
}

}  // namespace kinglet::quantize
