// Reads a PEFT folder. Declared in read_adapter.h.
#include "adapter/formats/read_adapter.h"

#include <fmt/ranges.h>

#include <cfloat>
#include <cmath>
#include <map>
#include <optional>

#include "adapter/formats/peft_config.h"
#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/safetensors.h"

namespace kinglet::adapter {
namespace {

namespace fs = std::filesystem;
using format::json_excerpt;
using Shape = std::vector<std::int64_t>;

constexpr std::string_view kPeftMismatchAdvice = "Use the model and the config that it was trained with";

// The relative L2 error allowed in a saved copy of a model's matrix: a little more than bf16 or 4 bits cause.
constexpr double kFloatTolerance = 0.005;
constexpr double kQuantizedTolerance = 0.2;

fs::path config_in(const fs::path& folder) {
  if (format::entry_exists(folder / kPeftConfig)) return folder / kPeftConfig;
  fail(ErrorCode::kNotFound, "{} has no {}. Give the folder that PEFT saved the adapter to.", folder.string(),
       kPeftConfig);
}

fs::path weights_in(const fs::path& folder) {
  if (format::entry_exists(folder / kPeftWeights)) return folder / kPeftWeights;
  if (format::entry_exists(folder / "adapter_model.bin")) {
    fail(ErrorCode::kUnsupported,
         "{} has adapter_model.bin but no {}. Convert it: load it in PEFT and call save_pretrained.",
         folder.string(), kPeftWeights);
  }
  fail(ErrorCode::kNotFound, "{} has no {}. Download the whole adapter.", folder.string(), kPeftWeights);
}

std::string lora_tensor_name(const Target& target, char letter) {
  return fmt::format("{}{}.lora_{}.weight", kPeftPrefix, target.module.name, letter);
}

// Nullopt unless the adapter was trained on a whole checkpoint with a vision or audio tower.
std::optional<format::TextModelNames> names_beside_towers(const format::SafetensorsFile& file) {
  for (const format::TextModelNames& names : format::kTextModelNames) {
    for (const auto& [name, tensor] : file.tensors()) {
      if (name.starts_with(fmt::format("{}{}", kPeftPrefix, names.model))) return names;
    }
  }
  return std::nullopt;
}

class Reader {
 public:
  Reader(const fs::path& folder, const BaseModel& base)
      : base_(base),
        config_(config_in(folder)),
        file_(weights_in(folder)),
        tower_names_(names_beside_towers(file_)) {}

  Tensors read(Reserve reserve) const {
    return config_.is_prompt_tuning() ? read_prompt(reserve) : read_lora(reserve);
  }

 private:
  using Shapes = std::map<std::string, Shape>;

  format::TextModelNames names() const { return tower_names_.value_or(format::TextModelNames()); }

  // A tower's tensors change no text's logits.
  bool is_of_tower(const std::string& name) const {
    const auto is_in = [&](const char* module) {
      return name.starts_with(fmt::format("{}{}", kPeftPrefix, module));
    };
    return tower_names_ && !is_in(names().model) && !is_in(names().head);
  }

  Tensors read_prompt(Reserve reserve) const {
    const Json& parts = config_["num_transformer_submodules"];
    if (!parts.is_null() && parts != 1)
      config_.refuse("num_transformer_submodules", "this model is one decoder");
    const int count =
        config_.integer("num_virtual_tokens", config_["num_virtual_tokens"], 1, kMaxVirtualTokens);
    reserve(match({{kPeftPrompt, {count, base_.graph.hidden_size()}}}));
    Tensors tensors = {{}, values_of(kPeftPrompt)};
    for (float& value : tensors.prompt) value *= base_.graph.peft_prompt_scale;
    return tensors;
  }

  Tensors read_lora(Reserve reserve) const {
    const std::vector<Target> targets = find_targets(config_, base_.graph, names());
    Shapes shapes;
    for (const Target& target : targets) {
      const graph::WeightSpec& spec = base_.graph.weights[target.module.weight];
      shapes[lora_tensor_name(target, 'A')] = {target.rank, spec.columns};
      shapes[lora_tensor_name(target, 'B')] = {spec.rows, target.rank};
    }
    reserve(match(shapes));
    Tensors tensors;
    for (const Target& target : targets)
      tensors.layers.push_back(
          {target.module.weight, target.rank, values_of(lora_tensor_name(target, 'A')), up_of(target)});
    return tensors;
  }

  // Checks the file's tensors against `shapes`, and returns their size in bytes as floats.
  std::uint64_t match(const Shapes& shapes) const {
    for (const auto& [name, tensor] : file_.tensors()) {
      if (!shapes.contains(name) && !is_of_tower(name)) check_extra(name);
    }
    std::uint64_t bytes = 0;
    for (const auto& [name, shape] : shapes) bytes += require(name, shape).elements * sizeof(float);
    return bytes;
  }

  const format::SafetensorsFile::Tensor& require(const std::string& name, const Shape& shape) const {
    const auto found = file_.tensors().find(name);
    if (found == file_.tensors().end()) {
      fail(ErrorCode::kWrongModel, "{} lacks the tensor {}, which its config calls for in this model. {}.",
           file_.name(), name, kPeftMismatchAdvice);
    }
    if (found->second.shape != shape) {
      fail(ErrorCode::kWrongModel, "{}: {} has the shape {}, but its config and this model make it {}. {}.",
           file_.name(), name, found->second.shape, shape, kPeftMismatchAdvice);
    }
    return found->second;
  }

  // PEFT saves the whole head beside a LoRA on it, and the embedding too if asked, though it trains neither.
  void check_extra(const std::string& name) const {
    if (is_of_unused_module(base_.graph, name)) return;
    for (const Module& module : {head_module(base_.graph, names()), embedding_module(base_.graph, names())}) {
      const std::string stem = kPeftPrefix + module.name;
      if (name == stem + ".weight" || name == stem + ".base_layer.weight")
        return require_copy(name, module.weight);
    }
    if (name.ends_with(".bias") && !config_["bias"].is_null() && config_["bias"] != "none") {
      config_.refuse("bias", fmt::format("an adapter cannot replace the model's biases. {}", kMergeInPeft));
    }
    fail(ErrorCode::kWrongModel,
         "{}: the tensor {} matches nothing that its config adapts in this model. {}.", file_.name(),
         json_excerpt(name), kPeftMismatchAdvice);
  }

  void require_copy(const std::string& name, graph::WeightId weight) const {
    const graph::WeightSpec& spec = base_.graph.weights[weight];
    require(name, {spec.rows, spec.columns});
    std::vector<float> base_row(spec.columns);
    std::vector<float> copy(spec.columns);
    double squared_error = 0;
    double squared_norm = 0;
    for (int row = 0; row < spec.rows; ++row) {
      base_.read_row(weight, row, base_row);
      file_.read(name, row * copy.size(), copy);
      for (std::size_t column = 0; column < base_row.size(); ++column) {
        const double difference = double{base_row[column]} - copy[column];
        squared_error += difference * difference;
        squared_norm += double{base_row[column]} * base_row[column];
      }
    }
    if (std::sqrt(squared_error) <=
        (base_.is_quantized ? kQuantizedTolerance : kFloatTolerance) * std::sqrt(squared_norm))
      return;
    fail(ErrorCode::kWrongModel, "{}: {} differs from this model's own, which an adapter cannot replace. {}.",
         file_.name(), name, kPeftMismatchAdvice);
  }

  std::vector<float> values_of(const std::string& name) const {
    std::vector<float> values(file_.tensors().at(name).elements);
    file_.read(name, 0, values);
    return values;
  }

  std::vector<float> up_of(const Target& target) const {
    std::vector<float> up =
        transposed(values_of(lora_tensor_name(target, 'B')), base_.graph.weights[target.module.weight].rows);
    for (float& stored : up) {
      const double value = stored * target.scaling;
      if (std::abs(value) > FLT_MAX) {
        fail(ErrorCode::kDamaged, "{}: the alpha of {} is too large for floats. Correct it.", config_.name(),
             target.module.name);
      }
      stored = static_cast<float>(value);
    }
    return up;
  }

  const BaseModel& base_;
  PeftConfig config_;
  format::SafetensorsFile file_;
  std::optional<format::TextModelNames> tower_names_;
};

}  // namespace

Tensors read_peft_folder(const fs::path& folder, const BaseModel& base, Reserve reserve) {
  return Reader(folder, base).read(reserve);
}

}  // namespace kinglet::adapter
