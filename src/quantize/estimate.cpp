#include "quantize/estimate.h"

#include "base/error.h"
#include "cache/kv/profile.h"
#include "quantize/allocation/bit_widths.h"
#include "quantize/calibration/calibration.h"
#include "quantize/plan.h"

namespace kinglet::quantize {
namespace {

using SectionVisitor = FunctionRef<void(const std::string& name, std::uint32_t tag, std::uint64_t bytes)>;

void for_each_tensor_section(const graph::Graph& graph, const BitWidths& bit_widths, SectionVisitor visit) {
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
    const tensor::Matrix shape = shape_of(spec, bit_widths[weight]);
    if (spec.leader == weight && !shape.is_float())
      visit(format::multiplier_section(spec.name), 0, shape.padded_columns() * sizeof(float));
    visit(spec.name, static_cast<std::uint32_t>(shape.bits), shape.bytes());
  }
}

void write_placeholders(const SourceModel& source, const BitWidths& bit_widths,
                        format::ContainerWriter& out) {
  const auto add = [&](const std::string& name, std::uint32_t tag, std::uint64_t bytes) {
    out.begin(name, tag);
    out.skip(bytes);
  };
  for_each_tensor_section(source.job().graph, bit_widths, add);
  out.add(format::kTokenizerSection, source.compiled_tokenizer());
}

}  // namespace

std::uint64_t non_matrix_bytes(const SourceModel& source, const format::ModelDescription& description) {
  const graph::Graph& graph = source.job().graph;
  const BitWidths bit_widths = BitsPreset::named("4").bit_widths(graph);
  std::uint64_t bytes = format::kHeaderBytes + format::description_bytes(description) +
                        format::ContainerWriter::bytes_for(source.compiled_tokenizer().size());
  const auto add = [&](const std::string& /*name*/, std::uint32_t /*tag*/, std::uint64_t size) {
    bytes += format::ContainerWriter::bytes_for(size);
  };
  for_each_tensor_section(graph, bit_widths, add);
  return bytes - matrix_bytes(graph, bit_widths);
}

PackEstimate open_estimate(const std::filesystem::path& folder, const std::filesystem::path& output,
                           const PackOptions& options, const ModelOptions& model_options) {
  const SourceModel source(folder, options);
  const graph::Graph& graph = source.job().graph;
  format::ContainerWriter out(output, format::kModelFile);
  write_placeholders(
      source, BitsPreset::named(options.bits == kAutoBits ? "4" : options.bits).bit_widths(graph), out);
  format::write_description(out, make_plan(source, options).description);
  return {unwrap(Model::open(out.preview(), model_options)),
          Calibration::bytes(graph, source.built_in_windows())};
}

}  // namespace kinglet::quantize
