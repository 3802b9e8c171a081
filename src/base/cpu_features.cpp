#include "base/cpu_features.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace kinglet {

#if defined(__x86_64__)

CpuFeatures cpu_features() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return {.avx2 = avx2,
          .avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")};
}

#elif defined(__aarch64__) && defined(__APPLE__)

CpuFeatures cpu_features() {
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  return {.neon = true,
          .dot_product = has("hw.optional.arm.FEAT_DotProd"),
          .i8mm = has("hw.optional.arm.FEAT_I8MM")};
}

#elif defined(__aarch64__)

CpuFeatures cpu_features() {
  // HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack.
  const bool dot_product = (getauxval(AT_HWCAP) & (1UL << 20)) != 0;
  return {.neon = true,
          .dot_product = dot_product,
          .i8mm = dot_product && (getauxval(AT_HWCAP2) & (1UL << 13)) != 0};
}

#else

CpuFeatures cpu_features() { return {}; }

#endif

}  // namespace kinglet
