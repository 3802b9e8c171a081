// The float kernels of kernels/floats/, compiled for AVX2 with FMA.
#pragma once

#include "kernels/kernels.h"

namespace kinglet::kernels::avx2 {

extern const FloatKernels kFloats;

}  // namespace kinglet::kernels::avx2
