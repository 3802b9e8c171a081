#include "base/usable_memory.h"

#include <unistd.h>

#include <algorithm>

#include "base/strings.h"
#include "base/sysfs.h"

namespace kinglet {

std::uint64_t usable_memory(const std::filesystem::path& cgroup) {
  std::uint64_t bytes =
      static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  // For cgroup versions 2 and 1. Without a limit, the first holds "max", and the second a huge number.
  for (const char* name : {"memory.max", "memory/memory.limit_in_bytes"})
    bytes = std::min(bytes, to_integer<std::uint64_t>(attribute_or_empty(cgroup / name)).value_or(bytes));
  return bytes;
}

}  // namespace kinglet
