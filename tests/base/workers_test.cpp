// The thread pool and its work stealing, host-provided threads, the fair mutex, and the budget error.
#include "base/workers.h"

#include <latch>
#include <random>
#include <set>

#include "base/budget.h"
#include "base/fair_mutex.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

void expect_each_task_once(Workers& workers, int loops) {
  std::mt19937 random(1);
  std::vector<int> busy(workers.count());  // plain ints, so that ThreadSanitizer sees a shared worker number
  for (int loop = 0; loop < loops; ++loop) {
    std::vector<int> runs(random() % 40);
    workers.parallel_for(static_cast<int>(runs.size()), 1 + static_cast<int>(random() % 5),
                         [&](int task, int worker) {
                           ++busy.at(worker);
                           runs[task] += busy[worker]--;
                         });
    ASSERT_THAT(runs, ::testing::Each(1)) << "loop " << loop;
  }
}

TEST(Pool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 4}) {
    Workers workers(threads);
    expect_each_task_once(workers, 2000);
  }
}

// Each task waits for all the others, so this ends only if sleeping threads wake.
TEST(Pool, WakesAllOfItsThreads) {
  Workers workers(3);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    std::latch all(3);
    std::vector<std::thread::id> ids(3);
    workers.parallel_for(3, 3, [&](int task, int /*worker*/) {
      ids[task] = std::this_thread::get_id();
      all.arrive_and_wait();
    });
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 3U);
  }
}

// The first task to start blocks until the others are done, including those assigned to its own thread. That
// thread has claimed a quarter of its 10 tasks at once, so one more may have to wait for it.
TEST(Pool, TakesOverTheTasksOfAStalledThread) {
  Workers workers(2);
  std::latch others(18);
  std::atomic<bool> first = true;
  std::atomic<int> finished = 0;
  workers.parallel_for(20, 2, [&](int /*task*/, int /*worker*/) {
    if (first.exchange(false)) others.wait();
    if (++finished <= 18) others.count_down();
  });
  EXPECT_EQ(finished, 20);
}

TEST(Pool, PropagatesAFailureAndStaysUsable) {
  Workers workers(3);
  const auto failing = [](int task, int /*worker*/) {
    if (task % 7 == 6) fail(ErrorCode::kIo, "no luck");
  };
  EXPECT_TRUE(throws([&] { workers.parallel_for(30, 3, failing); }, ErrorCode::kIo, "no luck"));
  expect_each_task_once(workers, 10);
}

class ReverseOrderHost final : public HostThreads {
 public:
  void run(int count, void (*work)(void*, int), void* context) noexcept override {
    ++calls;
    while (count-- > 0) work(context, count);
  }

  int calls = 0;
};

TEST(HostThreads, MayRunInAnyOrderWithoutOverlap) {
  const auto host = std::make_shared<ReverseOrderHost>();
  Workers workers(4, host);
  expect_each_task_once(workers, 100);
  EXPECT_GT(host->calls, 0);
}

TEST(FairThreads, ExcludeEachOther) {
  FairMutex mutex;
  int count = 0;
  Workers(4).parallel_for(2000, 4, [&](int /*task*/, int /*worker*/) {
    const std::lock_guard lock(mutex);
    ++count;
  });
  EXPECT_EQ(count, 2000);
}

TEST(Budget, RefusalNamesTheRequiredSize) {
  require_memory(1000, 1000, "one");
  EXPECT_TRUE(throws([] { require_memory(1000, 1'000'001, "two"); }, ErrorCode::kOutOfBudget,
                     "two: it takes a budget of 1,000,001 bytes (2 MB)"));
}

}  // namespace
}  // namespace kinglet::testing
