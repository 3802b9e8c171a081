// The memory that this process may fill, from which default budgets are derived.
#pragma once

#include <cstdint>
#include <filesystem>

namespace kinglet {

// The machine's bytes, or its container's limit if that is lower.
std::uint64_t usable_memory(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

}  // namespace kinglet
