// Handlers for fork(). The child has only the forking thread, so state that waits for others must be reset.
#pragma once

#include <functional>

namespace kinglet {

// While this lives, `handler` runs in each child, before fork() returns there. It must not allocate or throw.
//
// Nothing is locked or awaited before the fork, since a thread that holds a model may itself be waiting for
// the one that forks, as for Python's interpreter lock.
class OnFork {
 public:
  explicit OnFork(std::function<void()> handler);
  OnFork(const OnFork&) = delete;
  OnFork& operator=(const OnFork&) = delete;
  ~OnFork();

 private:
  static void run_handlers();

  std::function<void()> handler_;
  OnFork* previous_ = nullptr;
  OnFork* next_ = nullptr;
};

}  // namespace kinglet
