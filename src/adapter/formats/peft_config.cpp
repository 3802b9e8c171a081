#include "adapter/formats/peft_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "format/hub_file.h"

namespace kinglet::adapter {
namespace {

using Names = std::string_view[];

// Fields that are read, and then those that only label an adapter or steer its training.
constexpr Names kCommonFields = {"peft_type", "task_type",    "auto_mapping",  "base_model_name_or_path",
                                 "revision",  "peft_version", "inference_mode"};
constexpr Names kLoraFields = {"r",
                               "lora_alpha",
                               "use_rslora",
                               "rank_pattern",
                               "alpha_pattern",
                               "target_modules",
                               "exclude_modules",
                               "layers_to_transform",
                               "layers_pattern",
                               "init_lora_weights",
                               "ensure_weight_tying",
                               "bias",
                               "fan_in_fan_out",  // PEFT overrides it for a plain linear layer
                               "lora_dropout",
                               "megatron_core",
                               "qalora_group_size",
                               "runtime_config",
                               "eva_config",
                               "loftq_config",
                               "corda_config",
                               "astra_config",
                               "lora_ga_config"};
constexpr Names kPromptFields = {"num_virtual_tokens",
                                 "num_transformer_submodules",
                                 "token_dim",
                                 "num_attention_heads",
                                 "num_layers",
                                 "prompt_tuning_init",
                                 "prompt_tuning_init_text",
                                 "tokenizer_name_or_path",
                                 "tokenizer_kwargs"};

// Other values of init_lora_weights subtract from the base model's weights before training starts.
constexpr Names kHarmlessInits = {"gaussian", "eva", "orthogonal", "mica", "nora"};

constexpr std::pair<std::string_view, std::string_view> kKnownRefusals[] = {
    {"use_dora", "DoRA rescales the model's own weights"},
    {"lora_bias", "Kinglet's adapters have no biases"},
    {"modules_to_save", "an adapter cannot replace whole modules"},
    {"trainable_token_indices", "an adapter cannot change the embedding"},
    {"layer_replication", "an adapter cannot add layers"},
    {"target_parameters", "Kinglet adapts only whole linear layers"},
};

bool contains(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

bool is_off(const Json& value) { return value == false || value.empty(); }

}  // namespace

PeftConfig::PeftConfig(const std::filesystem::path& path)
    : name_(path.string()), fields_(std::make_shared<Json>(format::read_object(path))) {
  const Json& kind = (*this)["peft_type"];
  if (!kind.is_string()) format::fail_field(name_, "peft_type", R"("LORA" or "PROMPT_TUNING")", kind);
  if (kind != "LORA" && !is_prompt_tuning())
    refuse("peft_type", R"(only "LORA" and "PROMPT_TUNING" can be run)");
  // Without a task, PEFT applies LoRA all the same, but leaves virtual tokens out.
  const Json& task = (*this)["task_type"];
  if (task != "CAUSAL_LM" && (!task.is_null() || is_prompt_tuning()))
    refuse("task_type", R"(only an adapter for "CAUSAL_LM" can be run)");
  for (const auto& [key, value] : fields_->get_ref<const Json::object_t&>()) check_field(key, value);
  check_init();
}

void PeftConfig::check_field(const std::string& key, const Json& value) const {
  if (is_off(value) || contains(kCommonFields, key)) return;
  if (is_prompt_tuning() ? contains(kPromptFields, key) : contains(kLoraFields, key)) return;
  if (key == "alora_invocation_tokens")
    refuse(key, "an adapter acts on all tokens, so aLoRA cannot be run. Train a plain LoRA");
  for (const auto& [known, reason] : kKnownRefusals) {
    if (key == known) refuse(key, fmt::format("{}. {}", reason, kMergeInPeft));
  }
  refuse(key, "Kinglet does not support this field. Remove it if it does not change the result");
}

void PeftConfig::check_init() const {
  const Json& init = (*this)["init_lora_weights"];
  if (init.is_null() || init.is_boolean()) return;
  if (init.is_string() && contains(kHarmlessInits, lower_case(init.get<std::string>()))) return;
  refuse("init_lora_weights",
         fmt::format("that initialization changes the model's own weights, or is unknown. {}", kMergeInPeft));
}

bool PeftConfig::is_prompt_tuning() const { return (*this)["peft_type"] == "PROMPT_TUNING"; }

const Json& PeftConfig::operator[](const std::string& key) const { return format::field(*fields_, key); }

bool PeftConfig::flag(const std::string& key) const {
  return format::flag_or(name_, key, (*this)[key], false);
}

int PeftConfig::integer(const std::string& what, const Json& value, int min_value, int max_value) const {
  if (!value.is_number_integer() || value.get<double>() < min_value || value.get<double>() > max_value)
    format::fail_field(name_, what,
                       fmt::format("a whole number from {} to {}", min_value, with_commas(max_value)), value);
  return value.get<int>();
}

void PeftConfig::refuse(const std::string& key, std::string_view reason) const {
  fail(ErrorCode::kUnsupported, "{}: {} is {}, but {}.", name_, format::json_excerpt(key),
       format::json_excerpt((*this)[key]), reason);
}

}  // namespace kinglet::adapter
