// Quality warnings about a model that has just been packed.
#pragma once

#include <string>
#include <vector>

#include "kinglet/model.h"

namespace kinglet::cli {

// One line if the source was already quantized, and one if the KL from it is high. Each suggests a remedy.
std::vector<std::string> pack_notes(const Model& model);

}  // namespace kinglet::cli
