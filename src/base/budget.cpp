#include "base/budget.h"

#include "base/error.h"

namespace kinglet {

std::string bytes_and_megabytes(std::uint64_t bytes) {
  return fmt::format("{} bytes ({} MB)", with_commas(bytes), (bytes + 999'999) / 1'000'000);
}

void require_memory(std::uint64_t limit, std::uint64_t needed, std::string_view purpose) {
  if (needed <= limit) return;
  fail(ErrorCode::kOutOfBudget, "the memory budget of {} bytes has no room for {}: it takes a budget of {}",
       with_commas(limit), purpose, bytes_and_megabytes(needed));
}

}  // namespace kinglet
