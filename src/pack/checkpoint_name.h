// ModelInfo::checkpoint: a hash of the source's numbers, whatever their type on disk.
#pragma once

#include <string>

#include "pack/panels.h"

namespace kinglet::packing {

// `between_weights` may throw, to give up.
std::string checkpoint_name(const Job& job, FunctionRef<void()> between_weights);

}  // namespace kinglet::packing
