// The PEFT folders of tests/data/adapters, and the logits that PEFT gives under them.
#pragma once

#include "support/models.h"

namespace kinglet::testing {

// A folder's name starts with that of its model.
std::filesystem::path adapter_path(const std::string& name);
std::string model_of(const std::string& name);
Adapter open_adapter(const Model& model, const std::string& name);
// The adapter after save() and open(), which quantizes it to int8.
Adapter quantized_adapter(const Model& model, const std::string& name);

// The logits after the oracle's first token and after its last, concatenated.
std::vector<float> peft_logits(const std::string& name);
std::vector<float> own_logits(const Model& model, const std::vector<ScaledAdapter>& adapters = {});

class AdapterCopy {
 public:
  explicit AdapterCopy(const std::string& name = "tiny-attention");

  std::filesystem::path folder() const { return home_ / "adapter"; }
  std::filesystem::path config() const { return folder() / "adapter_config.json"; }
  std::filesystem::path weights() const { return folder() / "adapter_model.safetensors"; }

  // Applies a JSON merge patch to the config: null removes a field.
  const AdapterCopy& patch(std::string_view changes) const;
  const AdapterCopy& edit_tensors(const std::function<void(Tensors&)>& edit) const;
  // Raises tiny-attention's rank by repeating its rank-1 components, which leaves its effect unchanged.
  const AdapterCopy& multiply_rank(int times) const;

  Result<Adapter> open(const Model& model) const { return Adapter::open(model, folder()); }

 private:
  TempFolder home_;
};

}  // namespace kinglet::testing
