// Reads PEFT's adapter_config.json. Each field that affects the output is either honored or refused by name.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "adapter/formats/base_model.h"
#include "base/json.h"

namespace kinglet::adapter {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftWeights = "adapter_model.safetensors";
constexpr const char* kPeftPrefix = "base_model.model.";  // precedes the module's name in a tensor's name
constexpr const char* kPeftPrompt = "prompt_embeddings";

// The advice given with most refusals.
constexpr const char* kMergeInPeft = "Merge it with PEFT's merge_and_unload(), and pack the result";

class PeftConfig {
 public:
  // Refuses any type but LoRA and prompt tuning, and any unsupported field that is in use.
  explicit PeftConfig(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  bool is_prompt_tuning() const;
  const Json& operator[](const std::string& key) const;  // null if it is missing

  bool flag(const std::string& key) const;
  // `value` as an integer within a range. The error message calls it `what`.
  int integer(const std::string& what, const Json& value, int min_value, int max_value) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

 private:
  void check_field(const std::string& key, const Json& value) const;
  void check_init() const;

  std::string name_;
  std::shared_ptr<const Json> fields_;
};

struct Target {
  Module module;
  int rank = 0;
  double scaling = 0;
};

// The linear layers that a LoRA config adapts, sorted by WeightId. Refuses a config that adapts the
// embedding, or nothing at all.
std::vector<Target> find_targets(const PeftConfig& config, const graph::Graph& graph,
                                 format::TextModelNames names);

}  // namespace kinglet::adapter
