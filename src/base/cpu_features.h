// Which vector instructions this CPU and its operating system allow.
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
