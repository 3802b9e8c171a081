#include "kinglet/cache.h"

namespace kinglet {
namespace {

class Window final : public CachePolicy {
 public:
  Traits traits() const noexcept override { return {}; }
  void rank(const CacheSlots& /*slots*/, std::span<float> worth) const noexcept override {
    for (float& each : worth) each = 0;
  }
};

template <int kWhich>
std::shared_ptr<const CachePolicy> only() {
  static const Window kPolicy;
  return {std::shared_ptr<void>(), &kPolicy};
}

}  // namespace

std::shared_ptr<const CachePolicy> CachePolicy::tiered() noexcept { return only<0>(); }
std::shared_ptr<const CachePolicy> CachePolicy::merge() noexcept { return only<1>(); }
std::shared_ptr<const CachePolicy> CachePolicy::window() noexcept { return only<2>(); }
std::shared_ptr<const CachePolicy> CachePolicy::full() noexcept { return only<3>(); }

}  // namespace kinglet
