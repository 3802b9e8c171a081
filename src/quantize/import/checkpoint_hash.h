// The hash that names a checkpoint. Adapter files store it, so the order of the weights and the hash
// functions must never change.
#pragma once

#include <string>

#include "base/function_ref.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// Hashes the source weights as floats, whatever their type on disk. `between_weights` may throw to cancel.
std::string checkpoint_hash(const Job& job, FunctionRef<void()> between_weights);

}  // namespace kinglet::quantize
