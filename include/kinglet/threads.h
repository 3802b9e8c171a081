// Kinglet has a small thread pool. An app that has one already can run Kinglet's work on it instead.
#pragma once

#include <memory>

namespace kinglet {

class HostThreads {
 public:
  virtual ~HostThreads() = default;

  // Calls work(context, i) once for each i in [0, count), and returns when all calls have returned. The
  // calls share one queue and never wait for each other, so any order and any degree of overlap is correct.
  // This runs about five times a layer for each token: waking a thread must be cheap.
  virtual void run(int count, void (*work)(void* context, int index), void* context) noexcept = 0;
};

// OpenMP's threads, or null in a build without OpenMP. Unlike the built-in pool, OpenMP's runtime ends the
// process if it cannot start a thread.
std::shared_ptr<HostThreads> openmp_threads() noexcept;

}  // namespace kinglet
