#include "adapter/formats/adapter_file.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_value.h"
#include "base/pages.h"
#include "format/hub_file.h"
#include "format/model_file.h"

namespace kinglet::adapter {
namespace {

using format::field;

std::vector<QuantizedTensors::Layer> read_layers(const format::Container& file, const graph::Graph& graph,
                                                 const std::string& checkpoint) {
  const Json description = parse_json(file.checked_text("description"), file.name());
  const Json& ranks = field(description, "ranks");
  if (!ranks.is_object()) file.fail_damaged("its description is malformed");
  format::require_checkpoint(file, description, checkpoint);
  std::vector<QuantizedTensors::Layer> layers;
  for (const Module& module : linear_modules(graph)) {
    const Json& rank = field(ranks, module.name);
    if (rank.is_number_unsigned() && rank >= 1 && rank <= kMaxStoredRank)
      layers.push_back({module.weight, rank.get<int>()});
  }
  if (layers.size() != ranks.size()) file.fail_damaged("it names an invalid layer or rank");
  return layers;
}

template <class Element>
std::vector<Element> copy_of(Bytes bytes) {
  const std::span elements(reinterpret_cast<const Element*>(bytes.data()), bytes.size() / sizeof(Element));
  return {elements.begin(), elements.end()};
}

bool is_finite(float value) { return std::isfinite(value); }

}  // namespace

void write_sections(format::ContainerWriter& file, const graph::Graph& graph, const std::string& checkpoint,
                    const QuantizedTensors& quantized) {
  Json ranks = Json::object();
  for (const auto& [weight, rank] : quantized.layers) ranks[module_name(graph, weight)] = rank;
  file.add("description", Json{{"checkpoint", checkpoint}, {"ranks", ranks}}.dump());
  file.add("scales", quantized.scales);
  file.add("components", quantized.components);
  file.add("prompt", quantized.prompt);
}

QuantizedTensors read_sections(const format::Container& container, const graph::Graph& graph,
                               const std::string& checkpoint, Reserve reserve) {
  QuantizedTensors quantized;
  quantized.layers = read_layers(container, graph, checkpoint);
  std::uint64_t rows = 0;
  std::uint64_t count = 0;
  for (const auto& [weight, rank] : quantized.layers) {
    rows += 2 * rank;
    count += std::uint64_t{1} * rank * (graph.weights[weight].columns + graph.weights[weight].rows);
  }
  const Bytes scales = container.unchecked(container.section("scales"));
  const Bytes components = container.unchecked(container.section("components"));
  const Bytes prompt = container.unchecked(container.section("prompt"));
  const std::size_t token_bytes = graph.hidden_size() * sizeof(float);
  if (scales.size() != rows * sizeof(float) || components.size() != count ||
      prompt.size() % token_bytes != 0 || prompt.size() / token_bytes > kMaxVirtualTokens) {
    container.fail_damaged("its weights do not fit the model's shapes");
  }

  reserve(scales.size() + components.size() + prompt.size());
  container.verify({});
  quantized.scales = copy_of<float>(scales);
  quantized.components = copy_of<std::int8_t>(components);
  quantized.prompt = copy_of<float>(prompt);
  if (!std::ranges::all_of(quantized.scales, is_finite) || !std::ranges::all_of(quantized.prompt, is_finite))
    container.fail_damaged("it holds a NaN or an infinity");
  return quantized;
}

void write_adapter_file(const std::filesystem::path& path, const graph::Graph& graph,
                        const std::string& checkpoint, const QuantizedTensors& quantized,
                        const format::Evaluation* evaluation) {
  format::ContainerWriter file(path, kAdapterFile);
  write_sections(file, graph, checkpoint, quantized);
  if (evaluation != nullptr) format::write_evaluation(file, *evaluation);
  file.commit();
}

QuantizedTensors read_adapter_file(const InputFile& file, std::uint64_t offset, std::uint64_t length,
                                   const BaseModel& base, Reserve reserve) {
  const Pages pages(file, offset, length);
  const format::Container container(pages.bytes(), file.name(), kAdapterFile);
  QuantizedTensors quantized = read_sections(container, base.graph, base.checkpoint, reserve);
  if (quantized.bytes() == 0) container.fail_damaged("it adapts nothing");
  return quantized;
}

}  // namespace kinglet::adapter
