// Serves threads in the order that they came. With std::mutex, a long prompt that locks again for each chunk
// could keep another chat waiting to its end.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace kinglet {

class FairMutex {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    const std::uint64_t ticket = issued_++;
    turn_.wait(lock, [&] { return serving_ == ticket; });
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    ++serving_;
    turn_.notify_all();
  }

  // For the thread that holds it.
  bool has_waiters() {
    const std::lock_guard lock(mutex_);
    return issued_ > serving_ + 1;
  }

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  std::uint64_t issued_ = 0;
  std::uint64_t serving_ = 0;
};

}  // namespace kinglet
