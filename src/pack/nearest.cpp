#include "pack/nearest.h"

#include "cache/profile.h"
#include "pack/calibration.h"

namespace kinglet::packing {
namespace {

using graph::kNone;
using graph::WeightId;

// Calibrates and writes the numbers, in the order that a pass reads them.
class WeightWriter {
 public:
  WeightWriter(const Job& job, const Widths& widths, format::ContainerWriter& out, Report report)
      : job_(job), widths_(widths), out_(out), report_(report) {}

  void write(const Windows& windows) {
    const graph::Graph& graph = job_.graph;
    if (graph.embedding() != graph.head()) {
      input_ = tensor::InputProfile::flat(graph.hidden_size());
      write_matrix(graph.embedding());
    }
    Calibration calibration(job_, windows);
    for (int layer = 0; layer < graph.layer_count(); ++layer) {
      calibration.run_layer(layer, [this] { advance(0); });
      for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_with(layer); ++id)
        write_op(graph.ops[id], layer, calibration);
    }
  }

 private:
  void write_op(const graph::Op& op, int layer, const Calibration& calibration) {
    if (op.kind == graph::OpKind::kAttention) {
      out_.add(format::key_profile_section(layer),
               profile_attention(job_.path, job_.graph, layer,
                                 {calibration.samples(op.inputs[0]), calibration.samples(op.inputs[1]),
                                  calibration.samples(op.inputs[2]), calibration.positions()}));
    } else if (op.kind == graph::OpKind::kLinear) {
      if (job_.graph.weights[op.weight].leader == op.weight && widths_[op.weight] != tensor::Width::kF32) {
        input_ = balance_input(job_.path, calibration.samples(op.inputs[0]), column_squares(job_, op.weight));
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
    const tensor::Matrix shape = shape_of(spec, widths_[weight]);
    if (spec.leader == weight && !shape.is_float())
      out_.add(format::multiplier_section(spec.name), input_.multiplier);
    out_.begin(spec.name, static_cast<std::uint32_t>(shape.width));
    pack_matrix(job_, weight, shape.width, input_, [&](Bytes panels) {
      out_.append(panels);
      advance(static_cast<double>(spec.size()) * static_cast<double>(panels.size()) /
              static_cast<double>(shape.bytes()));
    });
  }

  void advance(double parameters) {
    done_ += parameters / static_cast<double>(job_.graph.parameters());
    report_(std::min(done_, 1.0));
  }

  Job job_;
  const Widths& widths_;
  format::ContainerWriter& out_;
  Report report_;
  tensor::InputProfile input_;  // the last leader's: matrices that share an input stand together
  double done_ = 0;
};

}  // namespace

void write_nearest(const Origin& origin, const Widths& widths, format::ContainerWriter& out, Report report) {
  WeightWriter(origin.job(), widths, out, report).write(origin.built_in_windows());
  out.add(format::kTokenizerSection, origin.compiled_tokenizer());
}

std::uint64_t bytes_besides_matrices(const Origin& origin, const format::ModelDescription& description) {
  const auto floats = [](std::size_t count) {
    return format::ContainerWriter::bytes_for(count * sizeof(float));
  };
  const graph::Graph& graph = origin.job().graph;
  std::uint64_t bytes = format::kHeaderBytes + format::description_bytes(description) +
                        format::ContainerWriter::bytes_for(origin.compiled_tokenizer().size());
  for (const graph::Layer& layer : graph.layers) bytes += floats(cache::KeyProfile::floats(layer.attention));
  for (WeightId weight = 0; weight < std::ssize(graph.weights); ++weight) {
    const graph::WeightSpec& spec = graph.weights[weight];
    bytes += floats(spec.is_matrix() ? 0 : spec.columns);
    if (spec.leader == weight) bytes += floats(kernels::round_up(spec.columns, kernels::kPairColumns));
  }
  return bytes;
}

}  // namespace kinglet::packing
