// A FIFO ticket lock. With std::mutex, a long prefill that locks again for each chunk could starve another
// chat. In a fork() child, it drops the tickets of the threads that are gone.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/fork.h"

namespace kinglet {

class FairMutex {
 public:
  FairMutex() = default;
  // `deferred` runs with the mutex held, and must not throw: see run_or_defer().
  explicit FairMutex(std::function<void()> chore) : chore_(std::move(chore)) {}

  // Runs `deferred` now if the mutex is free. Otherwise the holder runs it when it unlocks.
  void run_or_defer() {
    {
      const std::lock_guard lock(mutex_);
      is_chore_due_ = true;
      if (issued_ != serving_) return;
      ++issued_;
    }
    unlock();
  }

  void lock() {
    std::unique_lock lock(mutex_);
    const std::uint64_t ticket = issued_++;
    turn_.wait(lock, [&] { return serving_ == ticket; });
    holder_ = std::this_thread::get_id();
  }

  void unlock() {
    std::unique_lock lock(mutex_);
    while (std::exchange(is_chore_due_, false)) {
      lock.unlock();
      chore_();
      lock.lock();
    }
    holder_ = {};
    ++serving_;
    turn_.notify_all();
  }

  // Call it only with the mutex held.
  bool has_waiters() {
    const std::lock_guard lock(mutex_);
    return issued_ > serving_ + 1;
  }

 private:
  // The old mutex and condition are not destroyed, since that too would wait for their threads.
  void forget_other_threads() {
    std::construct_at(&mutex_);
    std::construct_at(&turn_);
    issued_ = serving_ + (holder_ == std::this_thread::get_id() ? 1 : 0);
  }

  std::mutex mutex_;
  std::condition_variable turn_;
  std::uint64_t issued_ = 0;
  std::uint64_t serving_ = 0;
  std::thread::id holder_;
  std::function<void()> chore_;
  bool is_chore_due_ = false;
  OnFork on_fork_{[this] { forget_other_threads(); }};
};

}  // namespace kinglet
