#pragma once

#include <string_view>

#include "base/error.h"
#include "kinglet/types.h"

namespace kinglet {

// Tells the caller how far `work` has come, and fails if it says to stop.
inline void report(const Progress& progress, double done, std::string_view work) {
  if (progress && !progress(done)) fail(ErrorCode::kCancelled, "{} was cancelled", work);
}

}  // namespace kinglet
