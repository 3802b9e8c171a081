#include "base/budget.h"

#include "base/error.h"

namespace kinglet {

Budget::Share::Share(Budget& budget, std::uint64_t bytes, std::string_view purpose)
    : budget_(budget), bytes_(bytes) {
  std::uint64_t used = budget.used_;
  do {
    budget.require(used, bytes, purpose);
  } while (!budget.used_.compare_exchange_weak(used, used + bytes));
}

void Budget::require(std::uint64_t used, std::uint64_t bytes, std::string_view purpose) const {
  if (bytes <= limit_ - used) return;
  fail(ErrorCode::kOutOfBudget,
       "the memory budget of {} bytes has no room for {}: it takes a budget of {} bytes ({} MB)",
       with_commas(limit_), purpose, with_commas(used + bytes), (used + bytes + 999'999) / 1'000'000);
}

}  // namespace kinglet
