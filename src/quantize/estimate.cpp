#include "quantize/estimate.h"

#include "base/error.h"
#include "cache/kv/profile.h"
#include "quantize/allocation/bit_widths.h"
#include "quantize/calibration/calibration.h"
#include "quantize/plan.h"

namespace kinglet::quantize {
namespace {

using Visit = FunctionRef<void(const std::string& name, std::uint32_t tag, std::uint64_t bytes)>;

void for_each_section_of_numbers(const graph::Graph& graph, const BitWidths& widths, Visit visit) {
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    if (const std::size_t floats = cache::KeyProfile::floats(graph.layers[layer].attention); floats > 0)
      visit(format::key_profile_section(layer), 0, floats * sizeof(float));
  }
  for (graph::WeightId weight = 0; weight < std::ssize(graph.weights); ++weight) {
    const graph::WeightSpec& spec = graph.weights[weight];
    if (!spec.is_matrix()) {
      visit(spec.name, 0, spec.size() * sizeof(float));
      continue;
    }
    const tensor::Matrix shape = shape_of(spec, widths[weight]);
    if (spec.leader == weight && !shape.is_float())
      visit(format::multiplier_section(spec.name), 0, shape.padded_columns() * sizeof(float));
    visit(spec.name, static_cast<std::uint32_t>(shape.width), shape.bytes());
  }
}

void write_outline(const SourceModel& origin, const BitWidths& widths, format::ContainerWriter& out) {
  const auto add = [&](const std::string& name, std::uint32_t tag, std::uint64_t bytes) {
    out.begin(name, tag);
    out.skip(bytes);
  };
  for_each_section_of_numbers(origin.job().graph, widths, add);
  out.add(format::kTokenizerSection, origin.compiled_tokenizer());
}

}  // namespace

std::uint64_t bytes_besides_matrices(const SourceModel& origin, const format::ModelDescription& description) {
  const graph::Graph& graph = origin.job().graph;
  const BitWidths widths = Bits::named("4").widths(graph);
  std::uint64_t bytes = format::kHeaderBytes + format::description_bytes(description) +
                        format::ContainerWriter::bytes_for(origin.compiled_tokenizer().size());
  const auto add = [&](const std::string& /*name*/, std::uint32_t /*tag*/, std::uint64_t size) {
    bytes += format::ContainerWriter::bytes_for(size);
  };
  for_each_section_of_numbers(graph, widths, add);
  return bytes - matrix_bytes(graph, widths);
}

PackEstimate open_estimate(const std::filesystem::path& folder, const std::filesystem::path& output,
                           const PackOptions& options, const ModelOptions& model_options) {
  const SourceModel origin(folder, options);
  const graph::Graph& graph = origin.job().graph;
  format::ContainerWriter out(output, format::kModelFile);
  write_outline(origin, Bits::named(options.bits == kAutoBits ? "4" : options.bits).widths(graph), out);
  format::write_description(out, make_plan(origin, options).description);
  return {unwrap(Model::open(out.preview(), model_options)),
          Calibration::bytes(graph, origin.built_in_windows())};
}

}  // namespace kinglet::quantize
