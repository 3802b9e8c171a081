#include "adapter/formats/peft_writer.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <set>

#include "adapter/formats/base_model.h"
#include "adapter/formats/peft_config.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json_value.h"
#include "format/safetensors.h"

namespace kinglet::adapter {
namespace {

namespace fs = std::filesystem;

struct Content {
  Json config;
  std::vector<format::FloatTensor> tensors;
};

std::string suffix_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// A suffix, such as "q_proj", stands for its module in every layer.
std::set<std::string> target_names(const graph::Graph& graph, const std::vector<LowRank>& layers) {
  std::set<graph::WeightId> adapted;
  for (const LowRank& layer : layers) adapted.insert(layer.weight);
  std::set<std::string> left_out;
  for (const Module& module : linear_modules(graph)) {
    if (!adapted.contains(module.weight)) left_out.insert(suffix_of(module.name));
  }
  std::set<std::string> names;
  for (const graph::WeightId weight : adapted) {
    const std::string name = module_name(graph, weight);
    names.insert(left_out.contains(suffix_of(name)) ? name : suffix_of(name));
  }
  return names;
}

// The scaling is inside `up` already, so each alpha equals its rank.
Content lora_content(const graph::Graph& graph, std::vector<LowRank> layers) {
  const int default_rank = layers.front().rank;
  Json rank_overrides = Json::object();
  std::vector<format::FloatTensor> tensors;
  for (LowRank& layer : layers) {
    const graph::WeightSpec& spec = graph.weights[layer.weight];
    const std::string name = module_name(graph, layer.weight);
    if (layer.rank != default_rank) rank_overrides[name] = layer.rank;
    tensors.push_back(
        {kPeftPrefix + name + ".lora_A.weight", {layer.rank, spec.columns}, std::move(layer.down)});
    tensors.push_back({kPeftPrefix + name + ".lora_B.weight",
                       {spec.rows, layer.rank},
                       transposed(std::exchange(layer.up, {}), layer.rank)});
  }
  return {{{"peft_type", "LORA"},
           {"r", default_rank},
           {"lora_alpha", default_rank},
           {"target_modules", target_names(graph, layers)},
           {"rank_pattern", rank_overrides},
           {"alpha_pattern", rank_overrides},
           {"bias", "none"}},
          std::move(tensors)};
}

Content prompt_content(const graph::Graph& graph, std::vector<float> prompt) {
  for (float& value : prompt) value /= graph.peft_prompt_scale;
  const std::int64_t count = std::ssize(prompt) / graph.hidden_size();
  return {{{"peft_type", "PROMPT_TUNING"},
           {"num_virtual_tokens", count},
           {"token_dim", graph.hidden_size()},
           {"num_transformer_submodules", 1}},
          {{kPeftPrompt, {count, graph.hidden_size()}, std::move(prompt)}}};
}

// Both files are complete on disk before either is renamed into place, and the config is absent in between.
void replace_files(const fs::path& folder, const Content& content) {
  const fs::path config = folder / kPeftConfig;
  const fs::path weights = folder / kPeftWeights;
  const fs::path new_config = config.string() + ".new";
  const fs::path new_weights = weights.string() + ".new";
  try {
    format::write_safetensors(new_weights, content.tensors);
    write_file(new_config, content.config.dump(2) + "\n");
    if ((unlink(config.c_str()) != 0 && errno != ENOENT) ||
        std::rename(new_weights.c_str(), weights.c_str()) != 0 ||
        std::rename(new_config.c_str(), config.c_str()) != 0) {
      fail_with_errno("write", folder.string());
    }
    sync_parent_folder(config);
  } catch (...) {
    unlink(new_weights.c_str());
    unlink(new_config.c_str());
    throw;
  }
}

}  // namespace

void write_peft_folder(const fs::path& folder, const graph::Graph& graph, Tensors tensors) {
  if (tensors.layers.empty() == tensors.prompt.empty())
    fail(ErrorCode::kUnsupported,
         "a PEFT folder holds either LoRA or virtual tokens. Save this one as a file.");
  Content content = tensors.prompt.empty() ? lora_content(graph, std::move(tensors.layers))
                                           : prompt_content(graph, std::move(tensors.prompt));
  content.config.update({{"task_type", "CAUSAL_LM"}, {"inference_mode", true}});

  const bool is_new = create_private_folder(folder);
  try {
    replace_files(folder, content);
  } catch (...) {
    if (is_new) rmdir(folder.c_str());
    throw;
  }
}

}  // namespace kinglet::adapter
