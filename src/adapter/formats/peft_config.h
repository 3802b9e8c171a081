// adapter_config.json. Each field that changes the result is honoured, or else refused by name.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/json.h"

namespace kinglet::adapter {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftWeights = "adapter_model.safetensors";
constexpr const char* kPeftPrefix = "base_model.model.";  // before a module's name, in a tensor's
constexpr const char* kPeftPrompt = "prompt_embeddings";

// The remedy for most of what is refused.
constexpr const char* kMergeInPeft = "Merge it with PEFT's merge_and_unload(), and pack the result";

class PeftConfig {
 public:
  // Refuses any kind but LoRA and prompt tuning, and any field in use that Kinglet does not follow.
  explicit PeftConfig(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  bool is_prompt_tuning() const;
  const Json& operator[](const std::string& key) const;  // null if it is missing

  bool flag(const std::string& key) const;
  // `value`, which the message calls `what`, as a whole number in a range.
  int whole(const std::string& what, const Json& value, int least, int most) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

 private:
  void check_field(const std::string& key, const Json& value) const;
  void check_start() const;

  std::string name_;
  std::shared_ptr<const Json> fields_;
};

}  // namespace kinglet::adapter
