#include "runtime/memory_pool.h"

#include <algorithm>

#include "base/budget.h"
#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {

std::uint64_t MemoryPool::total_at(std::uint64_t level, const SequenceShape* newcomer) const {
  std::uint64_t total =
      model_bytes_ + reserved_ + lent_ + (newcomer != nullptr ? newcomer->bytes_at(level) : 0);
  for (const Sequence* sequence : sequences_) total += sequence->shape().bytes_at(level);
  return total;
}

std::uint64_t MemoryPool::level_under(std::uint64_t limit, const SequenceShape* newcomer) const {
  return highest_that(0, limit, [&](std::uint64_t level) { return total_at(level, newcomer) <= limit; });
}

std::uint64_t MemoryPool::room() const { return limit() - std::min(limit(), total_at(0)); }

void MemoryPool::set_limit(std::uint64_t limit) {
  require_memory(limit, total_at(0), "the model and its sessions with their smallest caches");
  const std::uint64_t earlier = limit_.exchange(limit);
  try {
    rebalance();
  } catch (...) {
    limit_ = earlier;
    regrow();
    throw;
  }
}

void MemoryPool::require(const SequenceShape& shape, const Sequence* replaced) const {
  const std::uint64_t needed =
      total_at(0, &shape) - (replaced != nullptr ? replaced->shape().bytes_at(0) : 0);
  if (needed <= limit()) return;
  std::string purpose = "a session with the smallest cache";
  if (shape.pinned > cache::kLeastPinned)
    purpose += fmt::format(" that keeps its first {} tokens", with_commas(shape.pinned));
  if (shape.design.is_full())
    purpose = fmt::format("a context of {} tokens", with_commas(shape.design.context));
  require_memory(limit(), needed, purpose);
}

void MemoryPool::require_alone(const SequenceShape& shape) const {
  if (shape.cache_budget == 0) return;
  require_memory(limit(), model_bytes_ + shape.adapter_bytes + shape.draft_file_bytes + shape.bytes_alone(0),
                 fmt::format("a cache of {} bytes", with_commas(shape.cache_bytes)));
}

// Shrinking comes first, so that the total stays inside the limit throughout.
void MemoryPool::rebalance(const SequenceShape* newcomer) {
  const std::uint64_t even = level(newcomer);
  for (const bool growing : {false, true}) {
    for (Sequence* sequence : sequences_) {
      const std::uint64_t bytes = sequence->shape().cache_bytes_at(even);
      if (growing ? bytes > sequence->cache_bytes() : bytes < sequence->cache_bytes())
        sequence->resize(bytes);
    }
  }
}

void MemoryPool::regrow() noexcept {
  (void)guarded([this] { rebalance(); });
}

void MemoryPool::add(Sequence& sequence) {
  sequences_.push_back(&sequence);
  try {
    rebalance();
  } catch (...) {
    remove(sequence);
    throw;
  }
}

void MemoryPool::remove(Sequence& sequence) noexcept {
  std::erase(sequences_, &sequence);
  regrow();
}

void MemoryPool::reserve(std::uint64_t bytes, std::string_view purpose) {
  require_memory(limit(), total_at(0) + bytes, purpose);
  reserved_ += bytes;
  try {
    rebalance();
  } catch (...) {
    release(bytes);
    throw;
  }
}

void MemoryPool::release(std::uint64_t bytes) noexcept {
  reserved_ -= bytes;
  regrow();
}

std::optional<std::uint64_t> MemoryPool::lend(const Sequence& borrower, std::uint64_t bytes) {
  const CacheStatus status = borrower.cache_status();
  const std::uint64_t used = borrower.done() > 0 ? status.bytes : 0;
  const std::uint64_t loan = bytes - std::min(bytes, status.budget - used);
  if (total_at(level()) + loan > limit()) return std::nullopt;
  lent_ += loan;
  return loan;
}

void MemoryPool::repay(std::uint64_t bytes) noexcept {
  lent_ -= bytes;
  regrow();
}

}  // namespace kinglet::runtime
