// What the user should know about a model that has just been packed.
#pragma once

#include <string>
#include <vector>

#include "kinglet/model.h"

namespace kinglet::cli {

// One line if its source was quantized already, and one if its KL is high. Each says what to do.
std::vector<std::string> pack_notes(const Model& model);

}  // namespace kinglet::cli
