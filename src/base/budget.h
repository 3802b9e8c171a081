// Memory budget checks. An error always states the budget that would be enough.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kinglet {

constexpr std::uint64_t kNoLimit = UINT64_MAX;

// Apps write 0 for no limit.
inline std::uint64_t limit_from(std::uint64_t option) { return option == 0 ? kNoLimit : option; }

// 1500000 as "1,500,000 bytes (2 MB)". The megabytes are rounded up, so that they are enough too.
std::string bytes_and_megabytes(std::uint64_t bytes);

void require_memory(std::uint64_t limit, std::uint64_t needed, std::string_view purpose);

}  // namespace kinglet
