#include "quantize/round_to_nearest.h"

#include <algorithm>

#include "quantize/calibration/calibration.h"

namespace kinglet::quantize {
namespace {

using graph::kNone;
using graph::WeightId;

constexpr std::string_view kImportanceSuffix = ".importance";

std::string importance_section(const std::string& leader) { return leader + std::string(kImportanceSuffix); }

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

// Calibrates and writes the weights layer by layer, in the order that a forward pass reads them.
class WeightWriter {
 public:
  WeightWriter(const Job& job, const BitWidths& bit_widths, bool keeps_importance,
               format::ContainerWriter& out, ProgressFn report)
      : job_(job),
        bit_widths_(bit_widths),
        keeps_importance_(keeps_importance),
        out_(out),
        matrices_(job, bit_widths, out, report) {}

  void write(const Windows& windows) {
    const graph::Graph& graph = job_.graph;
    if (graph.embedding() != graph.head()) {
      input_ = tensor::InputProfile::uniform(graph.hidden_size());
      write_matrix(graph.embedding());
    }
    Calibration calibration(job_, windows);
    for (int layer = 0; layer < graph.layer_count(); ++layer) {
      calibration.run_layer(layer, [this] { matrices_.report(); });
      for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_of(layer); ++id)
        write_op(graph.ops[id], layer, calibration);
    }
  }

 private:
  void write_op(const graph::Op& op, int layer, const Calibration& calibration) {
    if (op.is(graph::ops::kAttention)) {
      out_.add(format::key_profile_section(layer),
               profile_attention(job_.path, job_.graph, layer,
                                 {calibration.samples(op.inputs[0]), calibration.samples(op.inputs[1]),
                                  calibration.samples(op.inputs[2]), calibration.positions()}));
    } else if (op.is(graph::ops::kLinear)) {
      if (job_.graph.weights[op.weight].leader == op.weight &&
          bit_widths_[op.weight] != tensor::BitWidth::kF32) {
        input_ = smooth_activations(job_.path, calibration.samples(op.inputs[0]),
                                    column_mean_squares(job_, op.weight));
      }
      write_matrix(op.weight);
    } else if (op.weight != kNone) {
      write_vector(op.weight);
    }
    if (op.bias != kNone) write_vector(op.bias);
  }

  void write_vector(WeightId weight) {
    out_.add(job_.graph.weights[weight].name, job_.source.read_vector(weight));
  }

  void write_matrix(WeightId weight) {
    const graph::WeightSpec& spec = job_.graph.weights[weight];
    if (spec.leader == weight && bit_widths_[weight] != tensor::BitWidth::kF32) {
      out_.add(format::multiplier_section(spec.name), input_.multiplier);
      if (keeps_importance_) out_.add(importance_section(spec.name), input_.importance);
    }
    matrices_.write(weight, input_);
  }

  Job job_;
  const BitWidths& bit_widths_;
  bool keeps_importance_;
  format::ContainerWriter& out_;
  MatrixWriter matrices_;
  tensor::InputProfile input_;  // of the latest leader: matrices that share an input are consecutive
};

tensor::InputProfile read_input_profile(const format::Container& reference, const graph::WeightSpec& leader) {
  const std::size_t count = kernels::round_up(leader.columns, kernels::kPairColumns);
  const float* multiplier = format::read_floats(reference, format::multiplier_section(leader.name), count);
  const float* importance = format::read_floats(reference, importance_section(leader.name), count);
  return {{multiplier, multiplier + count}, {importance, importance + count}};
}

}  // namespace

void write_nearest(const SourceModel& source, const BitWidths& bit_widths, format::ContainerWriter& out,
                   ProgressFn report) {
  WeightWriter(source.job(), bit_widths, false, out, report).write(source.built_in_windows());
  out.add(format::kTokenizerSection, source.compiled_tokenizer());
}

void write_reference(const SourceModel& source, format::ContainerWriter& out, ProgressFn report) {
  const BitWidths bit_widths = BitsPreset::named("8").bit_widths(source.job().graph);
  WeightWriter(source.job(), bit_widths, true, out, report).write(source.built_in_windows());
  out.add(format::kTokenizerSection, source.compiled_tokenizer());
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
