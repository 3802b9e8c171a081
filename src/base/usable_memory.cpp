#include "base/usable_memory.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file.h"

namespace kinglet {

std::uint64_t usable_memory(const std::filesystem::path& cgroup) {
  std::uint64_t bytes =
      static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  // For cgroup versions 2 and 1. Without a limit, the first holds "max", and the second a huge number.
  for (const char* name : {"memory.max", "memory/memory.limit_in_bytes"}) {
    const std::string text = if_succeeds([&] { return read_file(cgroup / name, 4096); }).value_or("");
    std::uint64_t limit = bytes;
    std::from_chars(text.data(), text.data() + text.size(), limit);
    bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace kinglet
