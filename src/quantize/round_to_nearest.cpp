#include "quantize/round_to_nearest.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/ops/experts.h"
#include "quantize/calibration/layerwise.h"

namespace kinglet::quantize {
namespace {

using graph::WeightId;

constexpr std::string_view kImportanceSuffix = ".importance";

std::string importance_section(const std::string& leader) { return leader + std::string(kImportanceSuffix); }

// For a table: gives its columns one RMS, so that none is lost beside larger ones.
tensor::InputProfile equalize_columns(std::span<const double> mean_squares) {
  tensor::InputProfile profile = tensor::InputProfile::uniform(static_cast<int>(mean_squares.size()));
  const double largest = std::max(std::ranges::max(mean_squares), 1e-30);
  std::ranges::transform(mean_squares, profile.multiplier.begin(), [&](double square) {
    return static_cast<float>(std::sqrt(std::max(square / largest, 1e-6)));
  });
  return profile;
}

// Quantizes and writes matrices, and reports progress as a fraction of the model's parameters.
class MatrixWriter {
 public:
  MatrixWriter(const Job& job, const BitWidths& bit_widths, format::ContainerWriter& out, ProgressFn report)
      : job_(job), bit_widths_(bit_widths), out_(out), report_(report) {}

  void write(WeightId weight, const tensor::InputProfile& input) {
    const graph::WeightSpec& spec = job_.graph.weights[weight];
    const tensor::Matrix shape = shape_of(spec, bit_widths_[weight]);
    out_.begin(spec.name, static_cast<std::uint32_t>(shape.bits));
    pack_matrix(job_, weight, shape.bits, input, [&](Bytes panels) {
      out_.append(panels);
      done_ += static_cast<double>(spec.size()) * static_cast<double>(panels.size()) /
               static_cast<double>(shape.bytes());
      report();
    });
  }

  void report() const { report_(std::min(done_ / static_cast<double>(job_.graph.parameters()), 1.0)); }

 private:
  Job job_;
  const BitWidths& bit_widths_;
  format::ContainerWriter& out_;
  ProgressFn report_;
  double done_ = 0;  // in parameters
};

// The first linear op that depends on an attention op, perhaps through a gate.
WeightId output_projection(const graph::Graph& graph, graph::ValueId attention) {
  graph::ValueId value = attention;
  for (const graph::Op& op : std::span(graph.ops).subspan(attention)) {
    if (std::ranges::count(op.inputs, value) == 0) continue;
    if (op.is(graph::ops::kLinear)) return op.weight;
    value = op.output;
  }
  fail(ErrorCode::kUnsupported, "an attention op of {} has no output projection", graph.architecture);
}

// The statistics of the input that one of the op's leaders gets.
tensor::InputProfile input_profile(const Job& job, const graph::Op& op, WeightId leader,
                                   const LayerSamples& samples) {
  if (op.is(graph::ops::kLookup)) return equalize_columns(column_mean_squares(job, leader));
  const auto column_squares = [&](std::span<const double> input_squares) {
    return column_mean_squares(job, leader, input_squares);
  };
  if (!op.is(graph::ops::kExperts) || graph::ops::is_expert_gate(job.graph, leader))
    return smooth_activations(job.path, samples.values.at(op.inputs[0]), column_squares);
  const auto found = samples.expert_activations.find(leader);
  return found != samples.expert_activations.end() && found->second.count() >= kMinExpertSamples
             ? smooth_activations(job.path, found->second, column_squares)
             : tensor::InputProfile::uniform(job.graph.weights[leader].columns);
}

// Calibrates and writes the weights layer by layer, in the order that a forward pass reads them.
void calibrate_and_write(const SourceModel& source, const BitWidths& bit_widths, bool keeps_importance,
                         format::ContainerWriter& out, ProgressFn report) {
  const Job& job = source.job();
  const graph::Graph& graph = job.graph;
  MatrixWriter matrices(job, bit_widths, out, report);
  tensor::InputProfile input;  // of the latest leader: matrices that share an input are consecutive
  const auto is_smoothed = [&](WeightId weight) {
    return graph.weights[weight].leader == weight && bit_widths[weight] != tensor::BitWidth::kF32;
  };
  const auto write = [&](WeightId weight) {
    const graph::WeightSpec& spec = graph.weights[weight];
    if (!spec.is_matrix()) return out.add(spec.name, job.source.read_vector(weight));
    if (is_smoothed(weight)) {
      out.add(format::multiplier_section(spec.name), input.multiplier);
      if (keeps_importance) out.add(importance_section(spec.name), input.importance);
    }
    matrices.write(weight, input);
  };

  if (graph.embedding() != graph.head()) {
    input = tensor::InputProfile::uniform(graph.hidden_size());
    write(graph.embedding());
  }
  HiddenStates states(job, source.built_in_windows());
  std::map<int, AttentionProfiler> profilers;  // of the KV caches that later layers still read
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    const LayerSamples samples = sample_layer(job, states, layer, [&] { matrices.report(); });
    for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_of(layer); ++id) {
      const graph::Op& op = graph.ops[id];
      const auto sampled = [&](int index) -> const Samples& { return samples.values.at(op.inputs[index]); };
      if (op.is(graph::ops::kAttention)) {
        const int owner = graph.state_layer(layer);
        if (owner == layer)
          profilers.try_emplace(layer, graph, layer, sampled(1), sampled(2), states.positions());
        profilers.at(owner).add_reader(sampled(0), column_mean_squares(job, output_projection(graph, id)));
        if (std::ranges::count(std::span(graph.layers).subspan(layer + 1), owner, &graph::Layer::kv_layer) ==
            0)
          out.add(format::key_profile_section(owner), profilers.extract(owner).mapped().profile(job.path));
      }
      for (const WeightId weight : op.weights()) {
        if (is_smoothed(weight)) input = input_profile(job, op, weight, samples);
        write(weight);
      }
    }
  }
  out.add(format::kTokenizerSection, source.compiled_tokenizer());
}

tensor::InputProfile read_input_profile(const format::Container& reference, const graph::WeightSpec& leader) {
  const std::size_t count = kernels::round_up(leader.columns, kernels::kPairColumns);
  const float* multiplier = format::read_floats(reference, format::multiplier_section(leader.name), count);
  const float* importance = format::read_floats(reference, importance_section(leader.name), count);
  return {{multiplier, multiplier + count}, {importance, importance + count}};
}

}  // namespace

void write_nearest(const SourceModel& source, const BitWidths& bit_widths, format::ContainerWriter& out,
                   ProgressFn report) {
  calibrate_and_write(source, bit_widths, false, out, report);
}

void write_reference(const SourceModel& source, format::ContainerWriter& out, ProgressFn report) {
  calibrate_and_write(source, BitsPreset::named("8").bit_widths(source.job().graph), true, out, report);
}

bool is_calibration_section(std::string_view section) { return section.ends_with(kImportanceSuffix); }

void write_nearest_from(const format::Container& reference, const Job& job, const BitWidths& bit_widths,
                        format::ContainerWriter& out, ProgressFn report) {
  const std::vector<graph::WeightSpec>& specs = job.graph.weights;
  MatrixWriter matrices(job, bit_widths, out, report);
  for (const format::Section& section : reference.sections()) {
    const std::string name = section.name;
    if (format::is_description_section(name) || is_calibration_section(name)) continue;
    const auto spec = std::ranges::find(specs, name, &graph::WeightSpec::name);
    if (spec != specs.end() && spec->is_matrix()) {
      matrices.write(static_cast<WeightId>(spec - specs.begin()),
                     read_input_profile(reference, specs[spec->leader]));
    } else {
      out.copy(reference, name);
    }
  }
}

}  // namespace kinglet::quantize
