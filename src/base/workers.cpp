#include "base/workers.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "base/cores.h"
#include "base/error.h"

namespace kinglet {
namespace {

// Longer than the gap between two tokens of a reply, and short against a pause.
constexpr std::chrono::microseconds kSpinTime{300};

#if defined(__x86_64__)
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
void relax() { asm volatile("isb"); }  // `yield` does nothing on most cores
#else
void relax() {}
#endif

template <class Condition>
bool spin_until(const Condition& condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

struct Claim {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

// Takes the range's last task, or some of its first. An atomic operation waits for the reads before it, which
// costs a memory-bound task of a microsecond a tenth of its time. So the owner takes several while many
// remain.
Claim claim(std::atomic<std::uint64_t>& range, bool from_front) {
  constexpr std::uint32_t kMaxTasks = 32;
  std::uint64_t seen = range.load(std::memory_order_relaxed);
  for (;;) {
    const auto next = static_cast<std::uint32_t>(seen);
    const auto end = static_cast<std::uint32_t>(seen >> 32);
    if (next == end) return {};
    const Claim taken =
        from_front ? Claim{next, std::clamp((end - next) / 4, 1U, kMaxTasks)} : Claim{end - 1, 1};
    const std::uint64_t rest = from_front ? seen + taken.count : seen - (std::uint64_t{1} << 32);
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed))
      return taken;
  }
}

}  // namespace

void check_thread_count(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    fail(ErrorCode::kInvalidArgument, "a thread count must be from 0 (automatic) to {}, not {}", kMaxThreads,
         threads);
  }
}

Workers::Workers(int count, std::shared_ptr<HostThreads> host, const std::vector<int>& cpus)
    : host_(std::move(host)), queues_(count) {
  try {
    for (int worker = 1; worker < count && !host_; ++worker) {
      threads_.emplace_back([this, worker, cpus] {
        set_affinity(cpus);
        worker_loop(worker);
      });
    }
  } catch (const std::exception& error) {
    stop();
    fail(ErrorCode::kOutOfMemory, "cannot start {} threads: {}", count, error.what());
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  stopping_ = true;
  for (Queue& queue : queues_) wake(queue);
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

// Members are overwritten without being destroyed, which would wait for threads that the child does not have.
void Workers::reset_after_fork() {
  forked_ = true;
  for (std::thread& thread : threads_) std::construct_at(&thread);
  for (Queue& queue : queues_) std::construct_at(&queue);
  std::construct_at(&failure_mutex_);
  std::construct_at(&failure_);
}

void Workers::wake(Queue& queue) {
  ++queue.wakeups;
  if (!queue.asleep) return;
  const std::lock_guard lock(queue.mutex);
  queue.wake_signal.notify_one();
}

void Workers::worker_loop(int worker) {
  Queue& queue = queues_[worker];
  std::uint32_t seen = 0;
  const std::vector<int>* cpus = nullptr;
  const auto has_work = [&] { return queue.wakeups != seen; };
  while (!stopping_) {
    spin_until([&] { return has_work() || idle_expected_.load(std::memory_order_relaxed); });
    if (!has_work()) {
      std::unique_lock lock(queue.mutex);
      queue.asleep = true;
      queue.wake_signal.wait(lock, has_work);
      queue.asleep = false;
    }
    seen = queue.wakeups;
    if (const auto* wanted = cpus_.load(std::memory_order_acquire); std::exchange(cpus, wanted) != wanted)
      set_affinity(*cpus);
    run_tasks(worker);
  }
}

// A late thread may find the next loop's tasks, which is harmless: a queue's `task` is read only after a
// claim, and that loop cannot end before the claim is reported.
void Workers::run_tasks(int worker) {
  const int threads = queues_[worker].threads.load(std::memory_order_relaxed);
  int finished = 0;
  for (int step = 0; step < threads; ++step) {
    Queue& queue = queues_[(worker + step) % threads];
    for (Claim own; own.count > 0 || (own = claim(queue.range, step == 0)).count > 0;
         --own.count, ++finished) {
      try {
        queue.task(static_cast<int>(own.first++), worker);
      } catch (...) {
        const std::lock_guard lock(failure_mutex_);
        failure_ = std::current_exception();
      }
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void Workers::parallel_for(int tasks, int threads, Task task) {
  threads = std::min({threads, tasks, forked_ ? 1 : count()});
  if (idle_expected_.load(std::memory_order_relaxed)) idle_expected_.store(false, std::memory_order_relaxed);
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int worker = threads - 1; worker >= 0; --worker) {
    Queue& queue = queues_[worker];
    const auto boundary = [&](int index) { return static_cast<std::uint64_t>(tasks) * index / threads; };
    queue.task = task;
    queue.threads.store(threads, std::memory_order_relaxed);
    queue.range.store(boundary(worker + 1) << 32 | boundary(worker), std::memory_order_release);
    if (worker > 0 && !host_) wake(queue);
  }
  if (host_ && threads > 1) {
    host_->run(threads, [](void* self, int worker) { static_cast<Workers*>(self)->run_tasks(worker); }, this);
  } else {
    run_tasks(0);
  }
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (!spin_until(finished)) {
    // Sleep: a task is long, or its thread was descheduled and may need this core.
    while (!finished()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace kinglet
