// ModelInfo::checkpoint: a hash of the source's numbers, whatever their type on disk.
#pragma once

#include <string>

#include "quantize/panels.h"

namespace kinglet::quantize {

// `between_weights` may throw, to give up.
std::string checkpoint_name(const Job& job, FunctionRef<void()> between_weights);

}  // namespace kinglet::quantize
