// The scalar reference for the float kernels.
#pragma once

#include "kernels/kernels.h"

namespace kinglet::kernels::reference {

extern const FloatKernels kFloats;

}  // namespace kinglet::kernels::reference
