// Run-time detection of the SIMD instructions that this CPU and its operating system support.
#pragma once

namespace kinglet {

struct CpuFeatures {
  bool avx2 = false;    // with FMA
  bool avx512 = false;  // F, CD, DQ, BW, VL and VNNI
  bool neon = false;
  bool dot_product = false;
  bool i8mm = false;
};

CpuFeatures cpu_features();

}  // namespace kinglet
