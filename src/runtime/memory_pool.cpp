#include "runtime/memory_pool.h"

#include <bit>
#include <chrono>

#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {
namespace {

// A sequence that has missed this many steps counts as idle, whatever it was doing.
constexpr std::uint64_t kIdleSteps = 64;

const SequenceShape& shape_of(const MemoryPool::Account& account) { return account.sequence->shape(); }

}  // namespace

std::uint64_t MemoryPool::fixed_bytes(int logits) const {
  return model_bytes_ + reserved_ + std::max(logits - 1, 0) * logits_bytes_;
}

// Sequences can run one after another, so only the largest of their smallest caches counts.
std::uint64_t MemoryPool::min_cache(const Account* besides) const {
  std::uint64_t least = 0;
  for (const Account* account : accounts_) {
    if (account != besides) least = std::max(least, shape_of(*account).min_bytes);
  }
  return least;
}

void MemoryPool::set_limit(std::uint64_t limit, std::uint64_t least) {
  const Lock locked = lock();
  if (accounts_.empty() && reserved_ == 0) require_memory(limit, least, "the model with the smallest cache");
  require_memory(limit, fixed_bytes(promised_logits_) + min_cache(),
                 "the model and its sessions with their smallest caches");
  limit_ = limit;
  ceilings_fell_ = true;
  settle();
}

std::uint64_t MemoryPool::room_for_one_more() const {
  const Lock locked = lock();
  return excess(limit_, fixed_bytes(promised_logits_ + 1));
}

void MemoryPool::free_scratch() {
  const Lock locked = lock();
  for (const Account* account : accounts_) {
    if (account->leases == 0) account->sequence->free_scratch();
  }
}

void MemoryPool::reserve(std::uint64_t bytes, std::string_view purpose) {
  Lock locked = lock();
  require_memory(limit_, fixed_bytes(promised_logits_) + min_cache() + bytes, purpose);
  reserved_ += bytes;
  ceilings_fell_ = true;
  await_settled(locked);
}

void MemoryPool::release(std::uint64_t bytes) noexcept {
  const Lock locked = lock();
  reserved_ -= bytes;
}

void MemoryPool::wait_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

void MemoryPool::await_settled(Lock& lock) {
  const auto is_leased = [](const Account* account) { return account->leases > 0 && account->bytes > 0; };
  for (settle(); overdraft() > 0 && std::ranges::any_of(accounts_, is_leased); settle()) {
    lock.unlock();
    wait_briefly();
    lock.lock();
  }
}

MemoryPool::Loan::Loan(MemoryPool& pool, std::uint64_t bytes) : pool_(pool) {
  Lock locked = pool.lock();
  if (pool.lent_ + bytes > pool.room()) return;
  is_granted_ = true;
  pool.lent_ += bytes_ = bytes;
  pool.await_settled(locked);
}

MemoryPool::Loan::~Loan() {
  const Lock locked = pool_.lock();
  repay();
}

void MemoryPool::Loan::repay() { pool_.lent_ = excess(pool_.lent_, std::exchange(bytes_, 0)); }

void MemoryPool::add(Account& account) {
  accounts_.push_back(&account);
  account.arrival = next_arrival();
}

void MemoryPool::remove(Account& account) noexcept {
  set_bytes(account, 0);
  set_logits(account, Logits::kNone);
  std::erase(accounts_, &account);
}

void MemoryPool::require(const SequenceShape& shape, const Account& account, Logits logits) const {
  if (limit_ == kNoLimit) return;
  const bool adds_logits = account.logits == Logits::kNone && logits != Logits::kNone;
  const std::uint64_t needed =
      fixed_bytes(promised_logits_ + (adds_logits ? 1 : 0)) + std::max(shape.min_bytes, min_cache(&account));
  if (needed <= limit_) return;
  std::string purpose = "a session with the smallest cache";
  if (shape.pinned > cache::kMinPinned)
    purpose += fmt::format(" that keeps its first {} tokens", with_commas(shape.pinned));
  if (shape.design.is_full())
    purpose = fmt::format("a context of {} tokens", with_commas(shape.design.context));
  require_memory(limit_, needed, purpose);
}

void MemoryPool::require_alone(const SequenceShape& shape) const {
  if (shape.cache_budget == 0) return;
  const std::uint64_t own = model_bytes_ + (kSpareLogits - 1) * logits_bytes_;
  require_memory(limit_, own + shape.adapter_bytes + shape.draft_file_bytes + shape.bytes_alone(0),
                 fmt::format("a cache of {} bytes", with_commas(shape.cache_bytes)));
}

void MemoryPool::set_logits(Account& account, Logits logits) noexcept {
  const auto count = [&](int sign) {
    promised_logits_ += account.logits != Logits::kNone ? sign : 0;
    held_logits_ += account.logits == Logits::kHeld ? sign : 0;
  };
  count(-1);
  account.logits = logits;
  count(1);
}

std::uint64_t MemoryPool::ceiling(const SequenceShape& shape) const {
  return shape.ceiling_within(excess(limit_, fixed_bytes(std::max(held_logits_, kSpareLogits))));
}

bool MemoryPool::is_sharing(const Account& account) const {
  return account.shares && step_ - account.last_step < kIdleSteps;
}

bool MemoryPool::may_evict(const Account& victim, const Account* for_whom) const {
  const bool has_priority = for_whom != nullptr && for_whom->is_starved && victim.is_starved &&
                            victim.arrival < for_whom->arrival && step_ - victim.last_step < kIdleSteps;
  return victim.leases == 0 && victim.bytes > 0 && !has_priority;
}

bool MemoryPool::has_sharers(const Account& besides) const {
  return std::ranges::any_of(accounts_,
                             [&](const Account* other) { return other != &besides && is_sharing(*other); });
}

// Max-min fairness (water-filling): each sharer gets the same level of bytes, but no more than it needs.
std::uint64_t MemoryPool::shared_ceiling(const Account& account) const {
  const std::uint64_t alone = ceiling(shape_of(account));
  if (!account.shares || limit_ == kNoLimit) return alone;
  const auto all_fit = [&](const auto& bytes_of) {
    std::uint64_t total = 0;
    for (const Account* other : accounts_)
      total += is_sharing(*other) ? bytes_of(shape_of(*other), other->demand) : 0;
    return total <= room();
  };
  const auto as_they_are = [&](const SequenceShape& shape, int demand) {
    return shape.resident(demand, ceiling(shape));
  };
  if (all_fit(as_they_are)) return alone;
  // Token counts are rounded up to powers of two, since each change of the level costs the others a prefill.
  const std::uint64_t level = highest_that(0, room(), [&](std::uint64_t bytes) {
    return all_fit([&](const SequenceShape& shape, int demand) {
      return shape.resident(static_cast<int>(std::bit_ceil(static_cast<unsigned>(demand))),
                            shape.cache_bytes_at(bytes));
    });
  });
  return std::min(alone, shape_of(account).cache_bytes_at(level));
}

bool MemoryPool::charge(Account& account, std::uint64_t bytes) {
  if (bytes <= account.bytes) return true;
  const std::uint64_t lacking = excess(lent_ + charged_ + bytes - account.bytes, room());
  if (lacking > 0) {
    std::uint64_t evictable = 0;
    for (const Account* other : accounts_) evictable += may_evict(*other, &account) ? other->bytes : 0;
    if (evictable < lacking) return false;
    evict(lacking, &account);
    if (lent_ + charged_ + bytes - account.bytes > room()) throw std::bad_alloc();  // an eviction failed
  }
  set_bytes(account, bytes);
  return true;
}

void MemoryPool::set_bytes(Account& account, std::uint64_t bytes) noexcept {
  charged_ += bytes - std::exchange(account.bytes, bytes);
}

void MemoryPool::lease(Account& account) noexcept {
  ++account.leases;
  account.lessee = std::this_thread::get_id();
}

void MemoryPool::end_lease(Account& account) noexcept {
  if (--account.leases == 0) settle();
}

// Evicts the least recently used first, and takes no more from each than the remaining shortfall.
void MemoryPool::evict(std::uint64_t bytes, const Account* for_whom) noexcept {
  const auto goes_before = [](const Account& first, const Account& second) {
    return first.last_step != second.last_step ? first.last_step < second.last_step
                                               : first.arrival > second.arrival;
  };
  while (bytes > 0) {
    Account* victim = nullptr;
    for (Account* account : accounts_) {
      if (may_evict(*account, for_whom) && (victim == nullptr || goes_before(*account, *victim)))
        victim = account;
    }
    if (victim == nullptr) return;
    const std::uint64_t before = victim->bytes;
    evict(*victim, excess(before, bytes), for_whom);
    if (victim->bytes == before) return;
    bytes = excess(bytes, before - victim->bytes);
  }
}

void MemoryPool::evict(Account& account, std::uint64_t to_bytes, const Account* for_whom) noexcept {
  (void)guarded([&] { set_bytes(account, account.sequence->evict_to(to_bytes)); });
  if (for_whom == nullptr) account.evicted_to = std::min(account.evicted_to, ceiling(shape_of(account)));
  if (for_whom != nullptr && account.last_step != step_) account.evicted_by_peer = true;
}

// Evicts unleased caches until they are within their ceilings and the limit.
void MemoryPool::settle() noexcept {
  if (std::exchange(ceilings_fell_, false) && limit_ != kNoLimit) {
    for (Account* account : accounts_) {
      const std::uint64_t most = ceiling(shape_of(*account));
      if (account->bytes <= most) continue;
      if (account->leases > 0) {
        ceilings_fell_ = true;
      } else if (account->sequence->used_bytes() > most) {
        evict(*account, most, nullptr);
      }
    }
  }
  evict(overdraft(), nullptr);
}

// In a fork() child.
void MemoryPool::forget_other_threads() {
  lent_ = 0;
  for (Account* account : accounts_) {
    if (account->lessee != std::this_thread::get_id()) account->leases = 0;
  }
}

}  // namespace kinglet::runtime
