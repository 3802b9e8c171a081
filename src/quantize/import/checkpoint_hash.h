// Computes ModelInfo::checkpoint: a hash of the source weights as floats, whatever their type on disk.
#pragma once

#include <string>

#include "quantize/panels.h"

namespace kinglet::quantize {

// `between_weights` may throw to cancel.
std::string checkpoint_hash(const Job& job, FunctionRef<void()> between_weights);

}  // namespace kinglet::quantize
