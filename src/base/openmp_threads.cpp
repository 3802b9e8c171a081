// HostThreads on OpenMP, for builds that enable it.
#include "kinglet/threads.h"

#include "base/fork.h"

namespace kinglet {

#ifdef KINGLET_OPENMP

namespace {

class OpenMpThreads final : public HostThreads {
 public:
  void run(int count, void (*work)(void* context, int index), void* context) noexcept override {
    if (forked_) {  // GCC's runtime would wait for the parent's threads
      for (int index = 0; index < count; ++index) work(context, index);
      return;
    }
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int index = 0; index < count; ++index) work(context, index);
  }

 private:
  bool forked_ = false;
  OnFork on_fork_{[this] { forked_ = true; }};
};

}  // namespace

std::shared_ptr<HostThreads> openmp_threads() noexcept {
  static OpenMpThreads threads;
  return {std::shared_ptr<void>(), &threads};  // owns nothing, so cannot fail
}

#else

std::shared_ptr<HostThreads> openmp_threads() noexcept { return nullptr; }

#endif

}  // namespace kinglet
