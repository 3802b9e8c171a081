// Warns when an adapter folder names a different base model. Such a folder has no checksum of the base
// weights, so the name is the only sign that it was trained on another model with the same shapes.
#pragma once

#include <string>
#include <string_view>

#include "kinglet/model.h"

namespace kinglet::cli {

// Whether two hub names or paths can stand for the same weights. Owners and quantization suffixes do not
// count.
bool names_same_model(std::string_view first, std::string_view second);

// Call it after the adapter has loaded. `model_name` is MODEL as the user gave it.
void note_other_base_model(const std::string& adapter_path, const Model& model,
                           const std::string& model_name);

}  // namespace kinglet::cli
