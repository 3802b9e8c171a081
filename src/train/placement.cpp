#include "train/placement.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "adapter/formats/base_model.h"
#include "base/error.h"
#include "base/split.h"

namespace kinglet::train {
namespace {

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

}  // namespace

std::vector<graph::WeightId> lora_targets(const graph::Graph& graph, const std::string& placement) {
  std::map<std::string, std::vector<graph::WeightId>> choices;
  for (const adapter::Module& module : adapter::linear_modules(graph)) {
    if (module.layer == graph::kNone) continue;
    choices["all"].push_back(module.weight);
    const bool is_mlp = module.name.find("mlp.") != std::string::npos ||
                        module.name.find(".feed_forward.") != std::string::npos ||
                        module.name.find(".per_layer_") != std::string::npos;
    choices[is_mlp ? "mlp" : "attention"].push_back(module.weight);
    choices[last_part(module.name)].push_back(module.weight);
  }
  std::set<graph::WeightId> targets;
  const std::string list = placement + ',';
  for (std::string_view words = list; !words.empty();) {
    words.remove_prefix(words.find_first_not_of(" \t\r\n"));
    const std::string word(take_until(words, ','));
    const auto choice = choices.find(word);
    if (choice == choices.end()) {
      std::vector<std::string> names;
      names.reserve(choices.size());
      for (const auto& entry : choices) names.push_back(entry.first);
      fail(ErrorCode::kInvalidArgument, "the placement names \"{:.40}\", but this model has only: {}", word,
           fmt::join(names, ", "));
    }
    targets.insert(choice->second.begin(), choice->second.end());
  }
  return {targets.begin(), targets.end()};
}

std::string canonical_placement(const graph::Graph& graph, const std::string& placement) {
  std::set<std::string> names;
  for (const graph::WeightId weight : lora_targets(graph, placement))
    names.insert(last_part(adapter::module_name(graph, weight)));
  return fmt::to_string(fmt::join(names, ","));
}

}  // namespace kinglet::train
