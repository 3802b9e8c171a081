// PEFT's rules for which layers a LoRA adapts, and with what rank and scaling. Declared in peft_config.h.
#include "adapter/formats/peft_config.h"

#include <strings.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <optional>
#include <set>

#include "adapter/tensors.h"
#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "text/regex.h"

namespace kinglet::adapter {
namespace {

using format::json_excerpt;
using Anchors = text::Regex::Anchors;

constexpr int kDefaultRankAndAlpha = 8;
constexpr std::size_t kMaxPatterns = 8192;  // in one field; each is tried on every module

// A regular expression for module names. On these, PCRE2 behaves like Python's re.
class NamePattern {
 public:
  // `origin` says where it comes from, for messages.
  NamePattern(const std::string& pattern, Anchors anchors, std::string origin)
      : origin_(std::move(origin)), regex_(pattern, anchors, [this](const char* cause) {
          fail(ErrorCode::kDamaged, "{} is not a regular expression: {}. Correct it.", origin_, cause);
        }) {}

  bool matches(std::string_view name) const {
    constexpr int kMaxSteps = 100'000;  // names are a few dozen letters
    const auto on_error = [this](const char* cause) {
      fail(ErrorCode::kTooLarge, "{} backtracks too much: {}. Write it more simply.", origin_, cause);
    };
    text::Regex::Scratch scratch;
    return regex_.find(name, 0, kMaxSteps, scratch, on_error).has_value();
  }

 private:
  std::string origin_;
  text::Regex regex_;
};

std::string origin_of(const PeftConfig& config, const std::string& key, const std::string& pattern) {
  return fmt::format("{}: {} in {}", config.name(), json_excerpt(pattern), key);
}

// A list's items, or a single value as a list of one.
std::vector<Json> items_of(const Json& value) {
  if (value.is_array()) return {value.begin(), value.end()};
  return value.is_null() ? std::vector<Json>() : std::vector<Json>(1, value);
}

std::vector<std::string> strings_in(const PeftConfig& config, const std::string& key) {
  std::vector<std::string> strings;
  for (const Json& item : items_of(config[key])) {
    if (!item.is_string())
      format::fail_field(config.name(), key, "a string or a list of strings", config[key]);
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

void limit_patterns(const PeftConfig& config, const std::string& key) {
  if (config[key].size() <= kMaxPatterns) return;
  fail(ErrorCode::kTooLarge, "{}: {} has {} entries, past the limit of {}", config.name(), key,
       with_commas(config[key].size()), with_commas(kMaxPatterns));
}

// A string is a regular expression for full module names. A list holds full names or their suffixes.
class Selection {
 public:
  Selection(const PeftConfig& config, const std::string& key, const std::vector<std::string>& fallback = {}) {
    const std::vector<std::string> strings = config[key].is_null() ? fallback : strings_in(config, key);
    if (config[key].is_string()) {
      pattern_.emplace(strings[0], Anchors::kBoth, origin_of(config, key, strings[0]));
    } else {
      names_.insert(strings.begin(), strings.end());
    }
  }

  bool has_name(const std::string& name) const {
    return pattern_ ? pattern_->matches(name) : names_.contains(name);
  }

  bool has_suffix_of(const std::string& name) const {
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      if (names_.contains(name.substr(dot + 1))) return true;
    }
    return false;
  }

 private:
  std::optional<NamePattern> pattern_;
  std::set<std::string> names_;
};

class TargetFilter {
 public:
  explicit TargetFilter(const PeftConfig& config)
      : included_(config, "target_modules", {"q_proj", "v_proj"}), excluded_(config, "exclude_modules") {
    const Json& targets = config["target_modules"];
    all_linear_ = targets.is_string() && strcasecmp(targets.get<std::string>().c_str(), "all-linear") == 0;
    for (const Json& layer : items_of(config["layers_to_transform"]))
      layers_.insert(config.integer("each of layers_to_transform", layer, 0, INT_MAX));
    limit_patterns(config, "layers_pattern");
    for (const std::string& list : strings_in(config, "layers_pattern")) {
      if (list.empty() && config["layers_pattern"].is_string()) return;  // PEFT takes that for none
      layer_lists_.emplace_back(fmt::format(R"((?:.*\.)?{}\.\d+\.)", list), Anchors::kStart,
                                origin_of(config, "layers_pattern", list));
    }
  }

  // layers_to_transform restricts only the modules that are matched by suffix.
  bool selects(const Module& module) const {
    if (excluded_.has_name(module.name) || excluded_.has_suffix_of(module.name)) return false;
    if (all_linear_) return module.layer != graph::kNone;
    return included_.has_name(module.name) || (included_.has_suffix_of(module.name) && is_in_layers(module));
  }

 private:
  bool is_in_layers(const Module& module) const {
    if (layers_.empty()) return true;
    const auto matches_module = [&](const NamePattern& list) { return list.matches(module.name); };
    return layers_.contains(module.layer) &&
           (layer_lists_.empty() || std::ranges::any_of(layer_lists_, matches_module));
  }

  Selection included_;
  Selection excluded_;
  bool all_linear_ = false;
  std::set<int> layers_;
  std::vector<NamePattern> layer_lists_;
};

// A rank or alpha with per-module overrides. The first pattern that matches a name's suffix wins.
class PerModuleSetting {
 public:
  PerModuleSetting(const PeftConfig& config, const std::string& key, const std::string& overrides_key,
                   FunctionRef<double(const std::string& what, const Json& value)> read)
      : default_(config[key].is_null() ? kDefaultRankAndAlpha : read(key, config[key])) {
    const Json& overrides = config[overrides_key];
    if (overrides.is_null()) return;
    if (!overrides.is_object()) format::fail_field(config.name(), overrides_key, "an object", overrides);
    limit_patterns(config, overrides_key);
    for (const auto& [pattern, value] : overrides.get_ref<const Json::object_t&>()) {
      overrides_.emplace_back(NamePattern(fmt::format(R"((?:.*\.)?(?:{}))", pattern), Anchors::kBoth,
                                          origin_of(config, overrides_key, pattern)),
                              read(fmt::format("{} in {}", json_excerpt(pattern), overrides_key), value));
    }
  }

  double of(const Module& module) const {
    for (const auto& [pattern, value] : overrides_) {
      if (pattern.matches(module.name)) return value;
    }
    return default_;
  }

 private:
  double default_;
  std::vector<std::pair<NamePattern, double>> overrides_;
};

void refuse_embedding(const PeftConfig& config, const graph::Graph& graph, format::TextModelNames names,
                      const TargetFilter& filter) {
  if (filter.selects(embedding_module(graph, names)))
    config.refuse("target_modules", fmt::format("LoRA on the embedding cannot be run. {}", kMergeInPeft));
  if (config.flag("ensure_weight_tying") && graph.head() == graph.embedding() &&
      filter.selects(head_module(graph, names))) {
    config.refuse("ensure_weight_tying",
                  fmt::format("that puts the head's LoRA on the embedding too. {}", kMergeInPeft));
  }
}

}  // namespace

std::vector<Target> find_targets(const PeftConfig& config, const graph::Graph& graph,
                                 format::TextModelNames names) {
  const TargetFilter filter(config);
  refuse_embedding(config, graph, names, filter);
  const PerModuleSetting ranks(config, "r", "rank_pattern",
                               [&](const std::string& what, const Json& value) -> double {
                                 return config.integer(what, value, 1, kMaxStoredRank);
                               });
  const PerModuleSetting alphas(config, "lora_alpha", "alpha_pattern",
                                [&](const std::string& what, const Json& value) {
                                  if (!value.is_number())
                                    format::fail_field(config.name(), what, "a number", value);
                                  return value.get<double>();
                                });
  const bool use_rslora = config.flag("use_rslora");

  std::vector<Target> targets;
  for (const Module& module : linear_modules(graph, names)) {
    if (!filter.selects(module)) continue;
    const double rank = ranks.of(module);
    targets.push_back(
        {module, static_cast<int>(rank), alphas.of(module) / (use_rslora ? std::sqrt(rank) : rank)});
  }
  if (targets.empty()) {
    fail(ErrorCode::kWrongModel,
         "{}: target_modules is {}, which leaves none of this model's layers. Use the model that it was "
         "trained on.",
         config.name(), json_excerpt(config["target_modules"]));
  }
  return targets;
}

}  // namespace kinglet::adapter
