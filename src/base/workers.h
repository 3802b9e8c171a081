// A work-stealing parallel_for, on a small thread pool of its own or on the host's threads.
//
// Each thread starts with a contiguous range of tasks, so that it reads memory in order, and then steals from
// the back of the others' ranges. A loop ends when its tasks are finished, with no barrier for its threads:
// one that is late or descheduled delays nothing but the task it has begun.
//
// In a fork() child the threads are gone, so the calling thread runs every task.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.h"
#include "base/function_ref.h"
#include "kinglet/threads.h"

namespace kinglet {

constexpr int kMaxThreads = 256;

// Rejects a user's thread count that is not in [0, kMaxThreads].
void check_thread_count(int threads);

class Workers {
 public:
  using Task = FunctionRef<void(int task, int worker)>;

  // `count` includes the calling thread. The pool's own threads are pinned to `cpus`, if any are given.
  explicit Workers(int count, std::shared_ptr<HostThreads> host = nullptr, const std::vector<int>& cpus = {});
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  int count() const { return static_cast<int>(queues_.size()); }

  // Pins the pool's threads to `cpus`, each when it next wakes. The list must outlive the pool.
  void set_cpus(const std::vector<int>& cpus) { cpus_.store(&cpus, std::memory_order_release); }

  // Hints that no loop is coming soon, so that the pool sleeps without spinning first. Thread-safe.
  void expect_idle() { idle_expected_.store(true, std::memory_order_relaxed); }

  // One loop at a time. Calls that overlap get different `worker` numbers, all below count(). If tasks throw,
  // the rest still run, and one of the exceptions is thrown from here.
  void parallel_for(int tasks, int threads, Task task);

 private:
  static constexpr std::size_t kFalseSharingBytes =
      128;  // against false sharing: a cache line, or a pair of them

  struct alignas(kFalseSharingBytes) Queue {
    std::atomic<std::uint64_t> range = 0;  // end << 32 | next
    std::atomic<std::uint32_t> wakeups = 0;
    std::atomic<int> threads = 0;
    std::atomic<bool> asleep = false;
    Task task;  // beside `range`, so that one cache miss brings both
    alignas(kFalseSharingBytes) std::mutex mutex;
    std::condition_variable wake_signal;
  };

  void worker_loop(int worker);
  void run_tasks(int worker);
  void stop();
  void reset_after_fork();
  static void wake(Queue& queue);

  std::shared_ptr<HostThreads> host_;
  std::vector<Queue> queues_;
  std::vector<std::thread> threads_;
  std::atomic<const std::vector<int>*> cpus_ = nullptr;
  std::atomic<bool> idle_expected_ = false;
  std::atomic<bool> stopping_ = false;
  bool forked_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(kFalseSharingBytes) std::atomic<int> unfinished_ = 0;
  OnFork on_fork_{[this] { reset_after_fork(); }};
};

}  // namespace kinglet
