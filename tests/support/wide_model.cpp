#include "support/wide_model.h"

#include <random>

#include "support/models.h"

namespace kinglet::testing {
namespace {

void pack_wide_model(const std::filesystem::path& output) {
  constexpr std::int64_t kChannels = 4 * 128;
  const ModelCopy copy;
  copy.patch("config.json", fmt::format(R"({{"head_dim": 128, "num_attention_heads": 4,
      "num_key_value_heads": 4, "max_position_embeddings": {}}})",
                                        kWideContext));
  copy.edit_tensors([](Tensors& tensors) {
    std::mt19937 random(1);
    for (auto& [name, tensor] : tensors) {
      if (name.find("self_attn") == std::string::npos) continue;
      tensor.shape[name.find("o_proj") == std::string::npos ? 0 : 1] = kChannels;
      tensor.values.resize(tensor.shape[0] * tensor.shape[1]);
      for (float& value : tensor.values) value = static_cast<float>(random() % 2001) / 5000 - 0.2F;
    }
  });
  unwrap(pack(copy.folder(), output, {.bits = "8"}));
}

}  // namespace

Model open_wide_model(const ModelOptions& options) {
  return unwrap(Model::open(pack_once("wide", pack_wide_model), options));
}

std::uint64_t memory_for(const Model& model, int tokens) {
  const std::uint64_t cache =
      unwrap(Session::create(open_wide_model(), {.context = tokens})).cache_status().budget;
  const MemoryUse use = unwrap(model.estimate_memory({.cache_budget = cache}));
  return use.mapped + use.dirty;
}

}  // namespace kinglet::testing
