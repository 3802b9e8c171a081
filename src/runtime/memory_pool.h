// Shares ModelOptions::memory among a model's sequences. Like water, it gives every cache the same level of
// bytes, but none less than it needs or more than it can use. All calls but limit() need the engine paused.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace kinglet::runtime {

class Sequence;
struct SequenceShape;

class MemoryPool {
 public:
  MemoryPool(std::uint64_t limit, std::uint64_t model_bytes) : limit_(limit), model_bytes_(model_bytes) {}

  std::uint64_t limit() const { return limit_; }
  void set_limit(std::uint64_t limit);
  // Leaves the refusal to the first sequence, which knows the exact number that would do.
  void set_limit_unchecked(std::uint64_t limit) { limit_ = limit; }

  std::span<Sequence* const> sequences() const { return sequences_; }
  std::uint64_t room() const;  // what is left with every cache at its least

  // Refuses a shape that has no room beside the others. It may take the place of one of theirs.
  void require(const SequenceShape& shape, const Sequence* replaced = nullptr) const;
  // Refuses an explicit cache budget that the model could never grant.
  void require_alone(const SequenceShape& shape) const;

  // Both leave room for `newcomer`.
  std::uint64_t level(const SequenceShape* newcomer = nullptr) const { return level_under(limit_, newcomer); }
  void rebalance(const SequenceShape* newcomer = nullptr);
  // After a change that needs no cache to shrink. One that cannot grow stays as it is.
  void regrow() noexcept;

  void add(Sequence& sequence);
  void remove(Sequence& sequence) noexcept;

  // For a Reservation.
  void reserve(std::uint64_t bytes, std::string_view purpose);
  void release(std::uint64_t bytes) noexcept;
  std::uint64_t reserved() const { return reserved_; }

  // Sets aside `bytes` for a short while, from what no cache was given and what the borrower's has not used.
  // So it costs no session any history. Returns what to repay, or nothing if there is no room.
  std::optional<std::uint64_t> lend(const Sequence& borrower, std::uint64_t bytes);
  void repay(std::uint64_t bytes) noexcept;

 private:
  std::uint64_t total_at(std::uint64_t level, const SequenceShape* newcomer = nullptr) const;
  std::uint64_t level_under(std::uint64_t limit, const SequenceShape* newcomer = nullptr) const;

  std::atomic<std::uint64_t> limit_;
  std::uint64_t model_bytes_;
  std::uint64_t reserved_ = 0;
  std::uint64_t lent_ = 0;
  std::vector<Sequence*> sequences_;
};

}  // namespace kinglet::runtime
