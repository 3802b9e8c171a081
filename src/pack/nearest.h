// The fast recipe: each weight goes to its nearest value.
#pragma once

#include "pack/origin.h"
#include "pack/widths.h"

namespace kinglet::packing {

// All of a model file but its description.
void write_nearest(const Origin& origin, const Widths& widths, format::ContainerWriter& out, Report report);

// The length of that file, with a description, less the bytes of its matrices.
std::uint64_t bytes_besides_matrices(const Origin& origin, const format::ModelDescription& description);

}  // namespace kinglet::packing
