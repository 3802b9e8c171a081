// The integer kernels of kernels/vnni/, compiled for AVX2 with AVX-VNNI.
#define KINGLET_VNNI_BITS 256

#include "kernels/avx2/floats.h"
#include "kernels/vnni/multiply.h"

namespace kinglet::kernels {

constinit const Kernels kAvxVnni = vnni::table("avxvnni", &avx2::kFloats);

}  // namespace kinglet::kernels
