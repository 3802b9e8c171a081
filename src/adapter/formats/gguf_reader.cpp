// Reads a GGUF LoRA adapter. Declared in read_adapter.h.
#include "adapter/formats/read_adapter.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json_value.h"
#include "format/gguf/dialect.h"
#include "format/hub_file.h"
#include "format/named_tensors.h"
#include "models/gguf_layout.h"

namespace kinglet::adapter {
namespace {

using format::json_excerpt;
using format::gguf::Dialect;
using format::gguf::File;

constexpr std::string_view kGgufDownSuffix = ".lora_a";
constexpr std::string_view kGgufUpSuffix = ".lora_b";

void check_kind(const File& file, const graph::Graph& graph) {
  if (file.text("general.type") != "adapter")
    file.fail_unsupported("general.type", "an adapter is needed here");
  if (file.text("adapter.type") != "lora") file.fail_unsupported("adapter.type", "only lora is supported");
  if (const char* key = "adapter.alora.invocation_tokens"; !file[key].is_null())
    file.fail_unsupported(key, "an adapter applies to all tokens here");
  if (const Json& alpha = file["adapter.lora.alpha"]; !alpha.is_null() && !alpha.is_number())
    format::fail_field(file.name(), "adapter.lora.alpha", "a number", alpha);
  if (Dialect::of(file).model_type != graph.architecture) {
    fail(ErrorCode::kWrongModel, "{} is for the architecture {}, but this model is {}", file.name(),
         Dialect::of(file).model_type, graph.architecture);
  }
}

// The tensors' names without .lora_a or .lora_b, by WeightId.
std::map<graph::WeightId, std::string> stems_in(const File& file, const graph::Graph& graph) {
  std::map<std::string, graph::WeightId> weights;
  for (const Module& module : linear_modules(graph)) weights[module.name + ".weight"] = module.weight;
  std::map<graph::WeightId, std::string> stems;
  for (const auto& [name, tensor] : file.tensors()) {
    const std::string stem = name.ends_with(kGgufDownSuffix) || name.ends_with(kGgufUpSuffix)
                                 ? name.substr(0, name.size() - kGgufUpSuffix.size())
                                 : "";
    if (is_of_unused_module(graph, Dialect::of(file).hf_name(stem))) continue;
    const auto found = weights.find(Dialect::of(file).hf_name(stem));
    if (found == weights.end() || stems.emplace(found->second, stem).first->second != stem)
      fail(ErrorCode::kWrongModel, "{}: the tensor {} matches no linear layer of this model", file.name(),
           json_excerpt(name));
  }
  if (stems.empty())
    fail(ErrorCode::kWrongModel, "{} has no tensors, so it would change nothing", file.name());
  return stems;
}

int rank_of(const File& file, const std::string& stem, const graph::WeightSpec& spec) {
  const auto shape = [&](std::string_view suffix) {
    const auto found = file.tensors().find(stem + std::string(suffix));
    if (found == file.tensors().end())
      fail(ErrorCode::kDamaged, "{} lacks the tensor {}{}", file.name(), stem, suffix);
    return found->second.shape;
  };
  const std::int64_t rank = shape(kGgufDownSuffix)[0];
  if (shape(kGgufDownSuffix) != std::vector<std::int64_t>{rank, spec.columns} ||
      shape(kGgufUpSuffix) != std::vector<std::int64_t>{spec.rows, rank}) {
    fail(ErrorCode::kWrongModel,
         "{}: the LoRA matrices of {} have the shapes {} and {}, but this model's matrix is [{}, {}]",
         file.name(), stem, shape(kGgufUpSuffix), shape(kGgufDownSuffix), spec.rows, spec.columns);
  }
  if (rank > kMaxStoredRank)
    fail(ErrorCode::kTooLarge, "{}: {} has a rank past the limit of {}", file.name(), stem,
         with_commas(kMaxStoredRank));
  return static_cast<int>(rank);
}

void read_layer(const File& file, const std::string& stem, const graph::Graph& graph, LowRank& layer) {
  const graph::WeightSpec& spec = graph.weights[layer.weight];
  const std::size_t rank = layer.rank;
  const std::size_t rows = spec.rows;
  const std::size_t columns = spec.columns;
  const format::gguf::HeadLayout heads = models::head_layout(graph);
  std::vector<float> stored(rank * columns);
  file.read(stem + std::string(kGgufDownSuffix), 0, stored);
  layer.down.resize(stored.size());
  for (std::size_t column = 0; column < columns; ++column) {
    const float* const from = &stored[heads.stored_column(spec.name, column)];
    for (std::size_t component = 0; component < rank; ++component)
      layer.down[component * columns + column] = from[component * columns];
  }
  stored.resize(rank * rows);
  file.read(stem + std::string(kGgufUpSuffix), 0, stored);
  const Json& alpha = file["adapter.lora.alpha"];
  const float scale = alpha.is_null() || alpha == 0 ? 1 : alpha.get<float>() / static_cast<float>(rank);
  const Dialect& dialect = Dialect::of(file);
  layer.up.resize(stored.size());
  for (std::size_t row = 0; row < rows; ++row) {
    const float* const from = &stored[heads.stored_row(dialect, spec.name, row, rows) * rank];
    for (std::size_t component = 0; component < rank; ++component)
      layer.up[component * rows + row] = from[component] * scale;
  }
  format::require_finite(layer.up, file.name(), stem + " times its alpha", 0);
}

}  // namespace

Tensors read_gguf_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve) {
  const File file(path);
  check_kind(file, base.graph);
  const std::map<graph::WeightId, std::string> stems = stems_in(file, base.graph);
  Tensors tensors;
  std::uint64_t floats = 0;
  for (const auto& [weight, stem] : stems) {
    const graph::WeightSpec& spec = base.graph.weights[weight];
    tensors.layers.push_back({weight, rank_of(file, stem, spec), {}, {}});
    floats += static_cast<std::uint64_t>(tensors.layers.back().rank) * (spec.rows + spec.columns);
  }
  reserve(floats * sizeof(float));
  for (LowRank& layer : tensors.layers) read_layer(file, stems.at(layer.weight), base.graph, layer);
  return tensors;
}

}  // namespace kinglet::adapter
