// Rotary frequencies, from `rope_scaling` as transformers 4 writes it or `rope_parameters` as 5 does.
#pragma once

#include <vector>

#include "models/config.h"

namespace kinglet::models {

std::vector<float> rope_frequencies(const Config& config, int head_size, int trained_context);

}  // namespace kinglet::models
