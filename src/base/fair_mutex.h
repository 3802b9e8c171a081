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
  explicit FairMutex(std::function<void()> deferred) : deferred_(std::move(deferred)) {}

  // Runs `deferred` now if the mutex is free. Otherwise the holder runs it when it unlocks.
  void run_or_defer() {
    {
      const std::lock_guard lock(mutex_);
      has_deferred_ = true;
      if (next_ticket_ != now_serving_) return;
      ++next_ticket_;
    }
    unlock();
  }

  void lock() {
    std::unique_lock lock(mutex_);
    const std::uint64_t ticket = next_ticket_++;
    served_.wait(lock, [&] { return now_serving_ == ticket; });
    holder_ = std::this_thread::get_id();
  }

  void unlock() {
    std::unique_lock lock(mutex_);
    while (std::exchange(has_deferred_, false)) {
      lock.unlock();
      deferred_();
      lock.lock();
    }
    holder_ = {};
    ++now_serving_;
    served_.notify_all();
  }

  // Call it only with the mutex held.
  bool has_waiters() {
    const std::lock_guard lock(mutex_);
    return next_ticket_ > now_serving_ + 1;
  }

 private:
  // The old mutex and condition are not destroyed, since that too would wait for their threads.
  void reset_after_fork() {
    std::construct_at(&mutex_);
    std::construct_at(&served_);
    next_ticket_ = now_serving_ + (holder_ == std::this_thread::get_id() ? 1 : 0);
  }

  std::mutex mutex_;
  std::condition_variable served_;
  std::uint64_t next_ticket_ = 0;
  std::uint64_t now_serving_ = 0;
  std::thread::id holder_;
  std::function<void()> deferred_;
  bool has_deferred_ = false;
  OnFork on_fork_{[this] { reset_after_fork(); }};
};

}  // namespace kinglet
