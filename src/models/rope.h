// RoPE frequencies, from `rope_scaling` (transformers 4) or `rope_parameters` (transformers 5).
#pragma once

#include <vector>

#include "models/config.h"

namespace kinglet::models {

struct Rope {
  Config settings;
  double base;  // used if `settings` has no rope_theta
};

Rope default_rope(const Config& config, double default_base);
std::vector<float> rope_frequencies(const Rope& source, int head_size, int trained_context);

}  // namespace kinglet::models
