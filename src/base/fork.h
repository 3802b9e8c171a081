// A fork() child has only the thread that called it. Whatever would wait for the others must be told.
#pragma once

#include <functional>

namespace kinglet {

// While it lives, `repair` runs in each child, before fork() returns there. It must not allocate or throw.
//
// Nothing is locked or awaited before the fork, since a thread that holds a model may itself be waiting for
// the one that forks, as for Python's interpreter lock.
class OnFork {
 public:
  explicit OnFork(std::function<void()> repair);
  OnFork(const OnFork&) = delete;
  OnFork& operator=(const OnFork&) = delete;
  ~OnFork();

 private:
  static void repair_all();

  std::function<void()> repair_;
  OnFork* previous_ = nullptr;
  OnFork* next_ = nullptr;
};

}  // namespace kinglet
