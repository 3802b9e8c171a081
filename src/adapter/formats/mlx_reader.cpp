// mlx-lm adds scale * (x @ lora_a) @ lora_b to a layer, with lora_a as [columns][rank] and lora_b as
// [rank][rows]. It names modules as transformers does.
#include "adapter/formats/read_adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "adapter/formats/peft_config.h"
#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/named_tensors.h"
#include "format/safetensors.h"

namespace kinglet::adapter {
namespace {

namespace fs = std::filesystem;
using format::field;
using format::json_excerpt;
using format::SafetensorsFile;
using Shape = std::vector<std::int64_t>;

constexpr std::string_view kMlxDownSuffix = ".lora_a";
constexpr std::string_view kMlxUpSuffix = ".lora_b";
constexpr std::string_view kMlxMergeAdvice = "Merge it with mlx_lm.fuse, and pack the result";
constexpr std::string_view kMlxMismatchAdvice = "Use the model that it was trained on";

struct Config {
  int rank = 0;
  float scale = 0;
  int layers = 0;  // the last ones are adapted; 0 or less: all
};

Config read_config(const fs::path& path) {
  const std::string name = path.string();
  const Json fields = format::read_object(path);
  const Json& kind = field(fields, "fine_tune_type");
  if ((!kind.is_null() && kind != "lora") || field(fields, "use_dora") == true) {
    fail(ErrorCode::kUnsupported, "{} is for {} fine-tuning, but only LoRA can be run. {}.", name,
         kind.is_null() ? "\"dora\"" : json_excerpt(kind), kMlxMergeAdvice);
  }
  const Json& parameters = field(fields, "lora_parameters");
  const Json& rank = field(parameters, "rank");
  if (!rank.is_number_unsigned() || rank < 1 || rank > kMaxStoredRank) {
    format::fail_field(name, "lora_parameters.rank",
                       fmt::format("a whole number from 1 to {}", with_commas(kMaxStoredRank)), rank);
  }
  const Json& scale = field(parameters, "scale");
  if (!scale.is_number()) format::fail_field(name, "lora_parameters.scale", "a number", scale);
  // Until June 2024, mlx-lm also multiplied by alpha / rank. Since then it ignores an alpha, and its configs
  // have fine_tune_type from some months later.
  const Json& alpha = field(parameters, "alpha");
  if (kind.is_null() && !alpha.is_null() && alpha != rank) {
    fail(ErrorCode::kUnsupported,
         "{} has both alpha and scale, which versions of mlx-lm combine differently. Remove alpha, and if it "
         "was "
         "trained before June 2024, multiply scale by alpha / rank.",
         name);
  }
  const Json& layers = field(fields, "num_layers");
  return {rank.get<int>(), scale.get<float>(),
          layers.is_number_integer() ? static_cast<int>(std::clamp(layers.get<double>(), 0.0, 1e6)) : 0};
}

struct MlxTarget {
  std::string stem;  // of its two tensors' names
  int layer = graph::kNone;
};

std::map<graph::WeightId, MlxTarget> targets_in(const SafetensorsFile& file, const graph::Graph& graph) {
  std::map<std::string, Module, std::less<>> modules;
  for (const Module& module : linear_modules(graph)) modules[module.name] = module;
  std::map<graph::WeightId, MlxTarget> targets;
  for (const auto& [name, tensor] : file.tensors()) {
    if (!name.ends_with(kMlxDownSuffix) && !name.ends_with(kMlxUpSuffix))
      fail(ErrorCode::kUnsupported, "{}: the tensor {} is no part of a LoRA. {}.", file.name(),
           json_excerpt(name), kMlxMergeAdvice);
    const std::string stem = name.substr(0, name.size() - kMlxUpSuffix.size());
    constexpr std::string_view kTextPart = "language_model.";  // of a model that also takes images
    const std::string_view module =
        std::string_view(stem).substr(stem.starts_with(kTextPart) ? kTextPart.size() : 0);
    if (module == embedding_module(graph).name)
      fail(ErrorCode::kUnsupported, "{} changes the embedding, which an adapter cannot. {}.", file.name(),
           kMlxMergeAdvice);
    const auto found = modules.find(module);
    if (const std::size_t mlp = module.find(".mlp.");
        mlp != module.npos &&
        modules.contains(fmt::format("{}.shared_mlp.input_linear", module.substr(0, mlp)))) {
      fail(ErrorCode::kUnsupported,
           "{} adapts the MLP, which mlx-lm splits but this model keeps fused. Train it on attention alone, "
           "or with PEFT.",
           file.name());
    }
    if (found == modules.end() ||
        targets.emplace(found->second.weight, MlxTarget{stem, found->second.layer}).first->second.stem !=
            stem) {
      fail(ErrorCode::kWrongModel, "{}: the tensor {} matches no linear layer of this model. {}.",
           file.name(), json_excerpt(name), kMlxMismatchAdvice);
    }
  }
  if (targets.empty())
    fail(ErrorCode::kWrongModel, "{} has no tensors, so it would change nothing", file.name());
  return targets;
}

void require_shape(const SafetensorsFile& file, const std::string& name, const Shape& shape) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) fail(ErrorCode::kDamaged, "{} lacks the tensor {}", file.name(), name);
  if (found->second.shape != shape) {
    fail(ErrorCode::kWrongModel, "{}: {} has the shape {}, but its config and this model make it {}. {}.",
         file.name(), name, found->second.shape, shape, kMlxMismatchAdvice);
  }
}

LowRank read_layer(const SafetensorsFile& file, const Config& config, const graph::Graph& graph,
                   graph::WeightId weight, const std::string& stem) {
  const std::size_t rank = config.rank;
  const std::size_t columns = graph.weights[weight].columns;
  std::vector<float> stored(columns * rank);
  file.read(stem + std::string(kMlxDownSuffix), 0, stored);
  LowRank layer = {weight, config.rank, transposed(stored, columns),
                   std::vector<float>(rank * graph.weights[weight].rows)};
  file.read(stem + std::string(kMlxUpSuffix), 0, layer.up);
  for (float& value : layer.up) value *= config.scale;
  format::require_finite(layer.up, file.name(), stem + " times its scale", 0);
  return layer;
}

}  // namespace

bool is_mlx_folder(const fs::path& folder) {
  if (format::entry_exists(folder / kPeftWeights)) return false;
  return format::entry_exists(folder / kMlxWeights) ||
         (format::entry_exists(folder / kPeftConfig) &&
          format::read_object(folder / kPeftConfig).contains("lora_parameters"));
}

Tensors read_mlx_folder(const fs::path& folder, const BaseModel& base, Reserve reserve) {
  for (const char* file : {kPeftConfig, kMlxWeights}) {
    if (!format::entry_exists(folder / file))
      fail(ErrorCode::kNotFound, "{} has no {}. Give the whole folder that mlx-lm saved.", folder.string(),
           file);
  }
  const Config config = read_config(folder / kPeftConfig);
  const SafetensorsFile file(folder / kMlxWeights);
  const std::map<graph::WeightId, MlxTarget> targets = targets_in(file, base.graph);
  const int first_layer = config.layers > 0 ? base.graph.layer_count() - config.layers : 0;
  std::uint64_t floats = 0;
  for (const auto& [weight, target] : targets) {
    const graph::WeightSpec& spec = base.graph.weights[weight];
    if (target.layer != graph::kNone && target.layer < first_layer) {
      fail(ErrorCode::kWrongModel,
           "{} adapts layer {}, but its config says the last {} of this model's {}. {}.", file.name(),
           target.layer, config.layers, base.graph.layer_count(), kMlxMismatchAdvice);
    }
    require_shape(file, target.stem + std::string(kMlxDownSuffix), {spec.columns, config.rank});
    require_shape(file, target.stem + std::string(kMlxUpSuffix), {config.rank, spec.rows});
    floats += static_cast<std::uint64_t>(config.rank) * (spec.rows + spec.columns);
  }
  reserve(floats * sizeof(float));
  Tensors tensors;
  for (const auto& [weight, target] : targets)
    tensors.layers.push_back(read_layer(file, config, base.graph, weight, target.stem));
  return tensors;
}

}  // namespace kinglet::adapter
