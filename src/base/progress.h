// Progress reporting and cancellation for long calls.
#pragma once

#include <string_view>

#include "base/error.h"
#include "kinglet/types.h"

namespace kinglet {

// Calls the progress callback, and throws kCancelled, naming `work`, if it returns false.
inline void report_progress(const Progress& progress, double done, std::string_view work) {
  if (progress && !progress(done)) fail(ErrorCode::kCancelled, "{} was cancelled", work);
}

}  // namespace kinglet
