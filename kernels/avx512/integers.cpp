// The integer kernels of kernels/vnni/, compiled for AVX-512.
#define KINGLET_VNNI_BITS 512

#include "kernels/avx512/floats.h"
#include "kernels/vnni/multiply.h"

namespace kinglet::kernels {

constinit const Kernels kAvx512 = vnni::table("avx512", &avx512::kFloats);

}  // namespace kinglet::kernels
