#include "tensor/cpu_path.h"

#include <string>

#if defined(KINGLET_X86_KERNELS)
#include <cpuid.h>
#elif defined(KINGLET_ARM_KERNELS) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(KINGLET_ARM_KERNELS)
#include <sys/auxv.h>
#endif

#include "base/error.h"
#include "kernels/neon/sme.h"

namespace kinglet::tensor {

std::vector<const kernels::Kernels*> usable_paths() {
  std::vector<const kernels::Kernels*> paths;
#if defined(KINGLET_X86_KERNELS)
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  if (avx512) paths.push_back(&kernels::kAvx512);
  // Older compilers' __builtin_cpu_supports does not know AVX-VNNI. A hypervisor traps CPUID, so ask once.
  static const bool kAvxVnni = [] {
    unsigned registers[4] = {};
    __get_cpuid_count(7, 1, &registers[0], &registers[1], &registers[2], &registers[3]);
    return (registers[0] & (1U << 4)) != 0;
  }();
  if (avx2 && kAvxVnni) paths.push_back(&kernels::kAvxVnni);
  if (avx2) paths.push_back(&kernels::kAvx2);
#elif defined(KINGLET_ARM_KERNELS)
#ifdef __APPLE__
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  const bool dot_product = has("hw.optional.arm.FEAT_DotProd");
  const bool i8mm = has("hw.optional.arm.FEAT_I8MM");
  const bool sme = i8mm && has("hw.optional.arm.FEAT_SME");
#else
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_SME, which older headers lack.
  const bool dot_product = (getauxval(AT_HWCAP) & (1UL << 20)) != 0;
  const bool i8mm = dot_product && (getauxval(AT_HWCAP2) & (1UL << 13)) != 0;
  const bool sme = i8mm && (getauxval(AT_HWCAP2) & (1UL << 23)) != 0;
#endif
  if (sme && kernels::can_use_matrix_unit()) paths.push_back(&kernels::kSme);
  if (i8mm) paths.push_back(&kernels::kI8mm);
  if (dot_product) paths.push_back(&kernels::kDotProduct);
  paths.push_back(&kernels::kNeon);
#endif
  paths.push_back(&kernels::kReference);
  return paths;
}

const kernels::Kernels& choose_path(std::string_view name) {
  std::string names;
  for (const kernels::Kernels* path : usable_paths()) {
    if (name.empty() || name == path->name) return *path;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", path->name);
  }
  fail(ErrorCode::kUnsupported, "this CPU has no kernels named \"{}\": choose from {}", name, names);
}

}  // namespace kinglet::tensor
