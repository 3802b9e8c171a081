// Picks a table of kernels at run time, so that one binary runs on every CPU of its family.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace kinglet::tensor {

// All that this CPU can run: the fastest first, the reference last.
std::vector<const kernels::Kernels*> usable_paths();

// An empty name means the fastest.
const kernels::Kernels& choose_path(std::string_view name);

}  // namespace kinglet::tensor
