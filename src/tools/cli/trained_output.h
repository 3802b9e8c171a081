// Where the result of training goes, and what the exit status says about it.
#pragma once

#include <string>

namespace kinglet::cli {

// A free name beside `output`, for a result that may not replace the file there.
std::string spare_path(const std::string& output);

// For a result that was written to `path` and not to `output`.
std::string why_not_replaced(const std::string& output, const std::string& path);

// Returns the exit status of a run that ended by itself, and explains any but 0. `advice` is for one that did
// not improve.
int conclude_training(const std::string& output, const std::string& path, bool improved, const char* advice);

}  // namespace kinglet::cli
