// Rotary frequencies, from `rope_scaling` as transformers 4 writes it or `rope_parameters` as 5 does.
#pragma once

#include <vector>

#include "models/config.h"

namespace kinglet::models {

struct Rope {
  Config settings;
  double base;  // unless they have one
};

Rope usual_rope(const Config& config, double default_base);
std::vector<float> rope_frequencies(const Rope& source, int head_size, int trained_context);

}  // namespace kinglet::models
