// Packing to a size, or with more effort. It starts from a guide, which is the model packed fast at 8 bits:
// close enough to stand in for the floats, and four times as fast.
#pragma once

#include "pack/origin.h"

namespace kinglet::packing {

void pack_carefully(const Origin& origin, const format::ModelDescription& description,
                    const std::filesystem::path& output, const PackOptions& options, Report report);

}  // namespace kinglet::packing
