// The float kernels of kernels/floats/, compiled for NEON.
#pragma once

#include "kernels/kernels.h"

namespace kinglet::kernels::neon {

extern const FloatKernels kFloats;

}  // namespace kinglet::kernels::neon
