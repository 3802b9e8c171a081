#include "adapter/formats/adapter_file.h"

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/model_file.h"
#include "tensor/matrix.h"

namespace kinglet::adapter {
namespace {

using format::field;

constexpr const char* kImportanceRows = "importance rows";
constexpr const char* kImportanceColumns = "importance columns";
constexpr const char* kRuns = "runs";
constexpr float kMaxRuns = 1000;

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

}  // namespace

void write_sections(format::ContainerWriter& file, const graph::Graph& graph, const std::string& checkpoint,
                    const QuantizedTensors& quantized) {
  Json ranks = Json::object();
  for (const auto& [weight, rank] : quantized.layers) ranks[module_name(graph, weight)] = rank;
  file.add("description", Json{{"checkpoint", checkpoint}, {"ranks", ranks}}.dump());
  file.add("scales", quantized.scales);
  file.add("components", quantized.components);
  file.add("prompt", quantized.prompt);
  if (quantized.importance.rows.empty()) return;
  file.add(kImportanceRows, quantized.importance.rows);
  file.add(kImportanceColumns, quantized.importance.columns);
  file.add(kRuns, std::array{quantized.importance.runs});
}

QuantizedTensors read_sections(const format::Container& container, const graph::Graph& graph,
                               const std::string& checkpoint, Reserve reserve) {
  QuantizedTensors quantized;
  quantized.layers = read_layers(container, graph, checkpoint);
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::uint64_t count = 0;
  for (const auto& [weight, rank] : quantized.layers) {
    rows += 2 * rank;
    const std::uint64_t width = graph.weights[weight].columns + graph.weights[weight].rows;
    columns += width;
    count += rank * width;
  }
  const Bytes scales = container.unchecked(container.section("scales"));
  const Bytes components = container.unchecked(container.section("components"));
  const Bytes prompt = container.unchecked(container.section("prompt"));
  const std::size_t token_bytes = graph.hidden_size() * sizeof(float);
  if (scales.size() != rows * sizeof(float) || components.size() != count ||
      prompt.size() % token_bytes != 0 || prompt.size() / token_bytes > kMaxVirtualTokens) {
    container.fail_damaged("its weights do not fit the model's shapes");
  }
  const bool has_importance = container.contains(kImportanceRows);
  const std::uint64_t row_bytes = (rows + prompt.size() / token_bytes) * sizeof(float);
  if (!prompt.empty()) columns += graph.hidden_size();
  if (has_importance && (container.unchecked(container.section(kImportanceRows)).size() != row_bytes ||
                         container.unchecked(container.section(kImportanceColumns)).size() != columns)) {
    container.fail_damaged("its importance does not fit its weights");
  }

  reserve(scales.size() + components.size() + prompt.size() + (has_importance ? row_bytes + columns : 0));
  container.verify({});
  const auto copy = [&]<class T>(const char* section, std::vector<T>& out) {
    const std::span<const T> stored = container.unchecked_array<T>(section);
    out.assign(stored.begin(), stored.end());
  };
  copy("scales", quantized.scales);
  copy("components", quantized.components);
  copy("prompt", quantized.prompt);
  if (has_importance) {
    copy(kImportanceRows, quantized.importance.rows);
    copy(kImportanceColumns, quantized.importance.columns);
    constexpr const char* kInvalidRuns = "its count of training runs is invalid";
    const auto runs = container.checked_value<Importance::Runs>(kRuns, kInvalidRuns);
    const bool is_valid = runs.text >= 0 && runs.chats >= 0 && runs.total() <= kMaxRuns;
    if (!is_valid) container.fail_damaged(kInvalidRuns);
    quantized.importance.runs = runs;
  }
  if (!tensor::all_finite(quantized.scales) || !tensor::all_finite(quantized.prompt) ||
      !tensor::all_finite(quantized.importance.rows))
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
  const format::MappedContainer container(file, offset, length, kAdapterFile);
  QuantizedTensors quantized = read_sections(container, base.graph, base.checkpoint, reserve);
  if (quantized.bytes() == 0) container.fail_damaged("it adapts nothing");
  return quantized;
}

}  // namespace kinglet::adapter
