// The base of a cache that keeps the layers without full attention itself, in a fixed number of bytes, and
// leaves the others and the rest of the budget to an inner KV cache.
#pragma once

#include <utility>

#include "cache/cache.h"

namespace kinglet::cache {

class CacheWrapper : public Cache {
 public:
  graph::LayerStates& states() final { return inner_->states(); }
  int length() const final { return inner_->length(); }
  int sinks() const final { return inner_->sinks(); }
  void resize(std::uint64_t bytes) final { inner_->resize(bytes - config_.fixed_bytes()); }
  void free_scratch() final { inner_->free_scratch(); }

  CacheStatus status() const final {
    CacheStatus status = inner_->status();
    status.budget += config_.fixed_bytes();
    status.bytes += used_bytes();
    return status;
  }

  Compression compression() const final {
    Compression lost = inner_->compression();
    if (lost.budget > 0) lost.budget += config_.fixed_bytes();
    return lost;
  }

 protected:
  CacheWrapper(CacheConfig config, std::unique_ptr<Cache> inner)
      : config_(std::move(config)), inner_(std::move(inner)) {}

  virtual std::uint64_t used_bytes() const = 0;  // of the fixed ones
  std::unique_ptr<Cache> clone_inner(std::uint64_t bytes) const {
    return inner_->clone(bytes - config_.fixed_bytes());
  }

  CacheConfig config_;
  std::unique_ptr<Cache> inner_;
};

}  // namespace kinglet::cache
