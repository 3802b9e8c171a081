// The float kernels of kernels/floats/, compiled for AVX-512.
#pragma once

#include "kernels/kernels.h"

namespace kinglet::kernels::avx512 {

extern const FloatKernels kFloats;

}  // namespace kinglet::kernels::avx512
