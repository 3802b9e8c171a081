// RoPE frequencies, from `rope_scaling` (transformers 4) or `rope_parameters` (transformers 5).
#pragma once

#include <vector>

#include "models/config.h"

namespace kinglet::models {

struct Rope {
  Config settings;
  double base;  // this and the next are used if `settings` lacks them
  double partial_factor = 1;
  bool may_be_partial = false;              // transformers ignores that factor in most architectures
  std::optional<double> longrope_factor{};  // if set, LongRoPE applies, with this attention factor
  bool is_long = false;                     // with its long factors, and not the short ones
};

struct RopeFrequencies {
  std::vector<float> frequencies;  // for each pair of a head's channels: see graph/ops/partial_rope.h
  int channels;                    // the first ones, which the checkpoint pairs with each other
  double attention_factor = 1;     // multiplies those, in queries and in keys
};

Rope default_rope(const Config& config, double default_base);
// For a config whose rope_parameters has an entry for each layer type.
Rope rope_of_layer_type(const Config& config, const std::string& type, double default_base);
RopeFrequencies rope_frequencies(const Rope& source, int head_size, int trained_context);

}  // namespace kinglet::models
