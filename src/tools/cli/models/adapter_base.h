// The base model that an adapter's folder names. A folder has no checksum of its model's weights, so that
// name is the only sign that it was trained on another model of the same shapes.
#pragma once

#include <string>
#include <string_view>

#include "kinglet/model.h"

namespace kinglet::cli {

// Whether two hub names or paths can stand for the same weights. Owners and quantization suffixes do not
// count.
bool names_same_model(std::string_view first, std::string_view second);

// For an adapter that has been read. `model_name` is MODEL as the user gave it.
void note_other_base_model(const std::string& adapter_path, const Model& model,
                           const std::string& model_name);

}  // namespace kinglet::cli
