// What a fork() child can do with the models that it inherits.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "conversations.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet::testing {
namespace {

// A child that hangs is ended by its alarm.
bool holds_in_a_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(300);
    const Result<bool> holds = guarded(check);
    _exit(holds && *holds ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(ProcessFork, AChildUsesAndDestroysAModelWhoseThreadsAreGone) {
  for (const std::shared_ptr<HostThreads>& host : {std::shared_ptr<HostThreads>(), openmp_threads()}) {
    ModelOptions options = {.threads = 3};
    options.host_threads = host;
    std::optional<Model> model = open_model("tiny", "4", options);
    const Tokens tokens = random_tokens(40);
    const std::vector<float> expected = logits_after(*model, tokens);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // so that the workers are asleep
    EXPECT_TRUE(holds_in_a_child([&] {
      const bool is_same = logits_after(*model, tokens) == expected;
      model.reset();
      return is_same;
    }));
    EXPECT_EQ(logits_after(*model, tokens), expected);
  }
}

TEST(ProcessFork, AChildDoesNotWaitForAThreadThatHeldTheModel) {
  const Model model = open_model("tiny", "4", {.threads = 2});
  const Tokens tokens = random_tokens(10);
  const std::vector<float> expected = logits_after(model, tokens);
  std::optional<Chat> idle = unwrap(Chat::create(model));
  std::promise<void> held;
  std::promise<void> forked;
  std::thread holder([&] {
    const auto paused = runtime::Access::engine(model)->runner().lock_exclusive();
    held.set_value();
    forked.get_future().wait();
  });
  held.get_future().wait();
  EXPECT_TRUE(holds_in_a_child([&] {
    idle.reset();
    return logits_after(model, tokens) == expected;
  }));
  forked.set_value();
  holder.join();
}

}  // namespace
}  // namespace kinglet::testing
