#include "kinglet/threads.h"

namespace kinglet {

#ifdef KINGLET_OPENMP

namespace {

class OpenMpThreads final : public HostThreads {
 public:
  void run(int count, void (*work)(void* context, int index), void* context) noexcept override {
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int index = 0; index < count; ++index) work(context, index);
  }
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
