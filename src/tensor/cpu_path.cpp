#include "tensor/cpu_path.h"

#include <string>

#include "base/cpu_features.h"
#include "base/error.h"

namespace kinglet::tensor {

std::vector<const kernels::Kernels*> usable_paths() {
  [[maybe_unused]] const CpuFeatures cpu = cpu_features();
  const std::pair<const kernels::Kernels*, bool> built[] = {
#ifdef KINGLET_X86_KERNELS
      {&kernels::kAvx512, cpu.avx512}, {&kernels::kAvx2, cpu.avx2},
#endif
#ifdef KINGLET_ARM_KERNELS
      {&kernels::kI8mm, cpu.i8mm},     {&kernels::kDotProduct, cpu.dot_product},
      {&kernels::kNeon, cpu.neon},
#endif
      {&kernels::kReference, true},
  };
  std::vector<const kernels::Kernels*> paths;
  for (const auto& [path, usable] : built) {
    if (usable) paths.push_back(path);
  }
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
