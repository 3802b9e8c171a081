#include "base/workers.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <system_error>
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

// Takes the range's first or last task, or returns -1.
int claim(std::atomic<std::uint64_t>& run, bool from_front) {
  std::uint64_t seen = run.load(std::memory_order_relaxed);
  for (;;) {
    const auto next = static_cast<std::uint32_t>(seen);
    const auto end = static_cast<std::uint32_t>(seen >> 32);
    if (next == end) return -1;
    const std::uint64_t rest = from_front ? seen + 1 : seen - (std::uint64_t{1} << 32);
    if (run.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed)) {
      return static_cast<int>(from_front ? next : end - 1);
    }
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
    : host_(std::move(host)), lanes_(count) {
  try {
    for (int worker = 1; worker < count && !host_; ++worker) {
      threads_.emplace_back([this, worker, cpus] {
        set_affinity(cpus);
        serve(worker);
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
  for (Lane& lane : lanes_) wake(lane);
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

// Members are overwritten without being destroyed, which would wait for threads that the child does not have.
void Workers::forget_threads() {
  forked_ = true;
  for (std::thread& thread : threads_) std::construct_at(&thread);
  for (Lane& lane : lanes_) std::construct_at(&lane);
  std::construct_at(&failure_mutex_);
  std::construct_at(&failure_);
}

void Workers::wake(Lane& lane) {
  ++lane.loops;
  if (!lane.asleep) return;
  const std::lock_guard lock(lane.mutex);
  lane.woken.notify_one();
}

void Workers::serve(int worker) {
  Lane& lane = lanes_[worker];
  std::uint32_t seen = 0;
  const std::vector<int>* cpus = nullptr;
  const auto called = [&] { return lane.loops != seen; };
  while (!stopping_) {
    spin_until([&] { return called() || pausing_.load(std::memory_order_relaxed); });
    if (!called()) {
      std::unique_lock lock(lane.mutex);
      lane.asleep = true;
      lane.woken.wait(lock, called);
      lane.asleep = false;
    }
    seen = lane.loops;
    if (const auto* wanted = cpus_.load(std::memory_order_acquire); std::exchange(cpus, wanted) != wanted)
      set_affinity(*cpus);
    drain(worker);
  }
}

// A late thread may find the next loop's tasks, which is harmless: a queue's `task` is read only after a
// claim, and that loop cannot end before the claim is reported.
void Workers::drain(int worker) {
  const int threads = lanes_[worker].threads.load(std::memory_order_relaxed);
  int finished = 0;
  for (int step = 0; step < threads; ++step) {
    Lane& lane = lanes_[(worker + step) % threads];
    for (int task = 0; (task = claim(lane.run, step == 0)) >= 0; ++finished) {
      try {
        lane.task(task, worker);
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
  if (pausing_.load(std::memory_order_relaxed)) pausing_.store(false, std::memory_order_relaxed);
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int worker = threads - 1; worker >= 0; --worker) {
    Lane& lane = lanes_[worker];
    const auto boundary = [&](int index) { return static_cast<std::uint64_t>(tasks) * index / threads; };
    lane.task = task;
    lane.threads.store(threads, std::memory_order_relaxed);
    lane.run.store(boundary(worker + 1) << 32 | boundary(worker), std::memory_order_release);
    if (worker > 0 && !host_) wake(lane);
  }
  if (host_ && threads > 1) {
    host_->run(threads, [](void* self, int worker) { static_cast<Workers*>(self)->drain(worker); }, this);
  } else {
    drain(0);
  }
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (!spin_until(finished)) {
    // Sleep: a task is long, or its thread was descheduled and may need this core.
    while (!finished()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace kinglet
