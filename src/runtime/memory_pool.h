// Shares ModelOptions::memory among a model's sequences, by use. A KV cache is charged for the pages that it
// has filled, and may grow until it would not fit even alone: that is its ceiling, where it compresses. Room
// is made by evicting the caches that were used longest ago, which loses nothing, since their sequences keep
// their tokens. So one sequence's output does not depend on the others, unless several must run at once.
//
// The pool has a lock of its own, which no pass, compression or save holds. So a change of the limit waits
// for none of them: a cache that is in use is leased, and gives up its bytes when the lease ends.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "base/budget.h"
#include "base/fair_mutex.h"

namespace kinglet::runtime {

class Sequence;
struct SequenceShape;

class MemoryPool {
 public:
  // A sequence's logits cannot be evicted. The model's own bytes include one sequence's. Ceilings leave room
  // for this many, so that they stay the same while a few replies come and go.
  static constexpr int kSpareLogits = 4;

  enum class Logits { kNone, kPromised, kHeld };  // promised ones count only towards the least limit

  // One sequence's part. It needs the lock.
  struct Account {
    Sequence* sequence = nullptr;
    std::uint64_t bytes = 0;  // the most that is resident of what can be evicted
    Logits logits = Logits::kNone;
    int leases = 0;
    std::thread::id lessee{};
    std::uint64_t last_step = 0;
    std::uint64_t arrival = 0;  // of its present work. Within a step, earlier ones have priority.
    // Whether it runs by turns with other such sequences, so that evicting them would only make both prefill
    // again and again. They compress instead, each by its `demand` in tokens.
    bool shares = false;
    int demand = 0;
    bool is_starved = false;  // see ThrashGuard
    // What evicted it since its owner last looked: a sequence outside its step, or a fall of its ceiling.
    bool evicted_by_peer = false;
    std::uint64_t evicted_to = kNoLimit;
  };

  // Bytes for a short while, which lower no ceiling. Passes that need them wait.
  class Loan {
   public:
    Loan(MemoryPool& pool, std::uint64_t bytes);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    bool is_granted() const { return is_granted_; }
    void repay();  // early, under the lock

   private:
    MemoryPool& pool_;
    std::uint64_t bytes_ = 0;
    bool is_granted_ = false;
  };

  MemoryPool(std::uint64_t limit, std::uint64_t model_bytes, std::uint64_t logits_bytes)
      : limit_(limit), model_bytes_(model_bytes), logits_bytes_(logits_bytes) {}

  // These take the lock themselves.

  std::uint64_t limit() const { return limit_; }
  // `least` is what to require while nothing else does.
  void set_limit(std::uint64_t limit, std::uint64_t least);
  // Leaves the refusal to the first sequence, which knows the exact number that would do.
  void set_limit_unchecked(std::uint64_t limit) { limit_ = limit; }
  std::uint64_t room_for_one_more() const;  // with every other cache evicted
  void free_scratch();
  // For a Reservation. It returns once the bytes are free.
  void reserve(std::uint64_t bytes, std::string_view purpose);
  void release(std::uint64_t bytes) noexcept;
  static void wait_briefly();  // for a lease or a loan to end

  // The rest need the lock.

  using Lock = std::unique_lock<FairMutex>;
  Lock lock() const { return Lock(mutex_); }

  std::span<Account* const> accounts() const { return accounts_; }
  void add(Account& account);
  void remove(Account& account) noexcept;
  // Refuses a shape that could not run, or not beside logits for `account`. The shape replaces the account's.
  void require(const SequenceShape& shape, const Account& account, Logits logits) const;
  // Refuses an explicit cache budget that the model could never grant.
  void require_alone(const SequenceShape& shape) const;
  void set_logits(Account& account, Logits logits) noexcept;

  std::uint64_t ceiling(const SequenceShape& shape) const;
  std::uint64_t shared_ceiling(const Account& account) const;  // lower, if it shares with others
  bool has_sharers(const Account& besides) const;

  void begin_step() { ++step_; }
  void touch(Account& account) const { account.last_step = step_; }
  std::uint64_t next_arrival() { return ++arrivals_; }

  // Raises a leased account to `bytes`, and evicts others for that. If they are not enough, it evicts none.
  bool charge(Account& account, std::uint64_t bytes);
  void set_bytes(Account& account, std::uint64_t bytes) noexcept;  // to what is resident already
  static void lease(Account& account) noexcept;
  void end_lease(Account& account) noexcept;

 private:
  static std::uint64_t excess(std::uint64_t needed, std::uint64_t room) {
    return needed - std::min(needed, room);
  }
  std::uint64_t fixed_bytes(int logits) const;  // all that cannot be evicted, but for loans
  std::uint64_t room() const { return excess(limit_, fixed_bytes(held_logits_)); }
  std::uint64_t overdraft() const { return excess(fixed_bytes(held_logits_) + lent_ + charged_, limit_); }
  std::uint64_t min_cache(const Account* besides = nullptr) const;
  bool is_sharing(const Account& account) const;
  bool may_evict(const Account& victim, const Account* for_whom) const;
  void evict(std::uint64_t bytes, const Account* for_whom) noexcept;
  void evict(Account& account, std::uint64_t to_bytes, const Account* for_whom) noexcept;
  void settle() noexcept;
  void await_settled(Lock& lock);
  void forget_other_threads();

  mutable FairMutex mutex_;
  std::atomic<std::uint64_t> limit_;
  std::uint64_t model_bytes_;
  std::uint64_t logits_bytes_;
  std::uint64_t reserved_ = 0;
  std::uint64_t lent_ = 0;
  std::uint64_t charged_ = 0;
  int held_logits_ = 0;
  int promised_logits_ = 0;  // with those that are held
  bool ceilings_fell_ = false;
  std::uint64_t step_ = 1;
  std::uint64_t arrivals_ = 0;
  std::vector<Account*> accounts_;
  OnFork on_fork_{[this] { forget_other_threads(); }};
};

}  // namespace kinglet::runtime
