// The end of a training run: a fallback path that protects a better earlier result, and the exit status.
#pragma once

#include <string>

namespace kinglet::cli {

// An unused path beside `output`, for a result that must not replace the file there.
std::string fallback_path(const std::string& output);

// The message for a result that was written to `path` instead of `output`.
std::string not_replaced_message(const std::string& output, const std::string& path);

// Returns the exit status of a completed run, and prints the reason if it is not 0. `advice` is shown if the
// held-out loss did not improve.
int training_exit_status(const std::string& output, const std::string& path, bool improved,
                         const char* advice);

}  // namespace kinglet::cli
