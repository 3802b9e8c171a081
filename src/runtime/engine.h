// What a Model handle owns, and its sessions share: the loaded model, the runner of its passes, and the
// memory pool. None of the three knows the sessions, or the engine.
#pragma once

#include "cache/cache.h"
#include "runtime/loaded_model.h"
#include "runtime/memory_pool.h"
#include "runtime/pass_runner.h"
#include "runtime/sampling/sampler.h"

namespace kinglet::runtime {

class Engine : public LoadedModel {
 public:
  // Does not refuse a budget that is too small for a session: set_memory() does.
  Engine(const InputFile& file, std::uint64_t offset, std::uint64_t length, const ModelOptions& options);
  // A second engine on the same weights and kernels, with no budget or vocabulary pack, for tuning.
  Engine(const Engine& original, int threads);

  PassRunner& runner() { return runner_; }
  const PassRunner& runner() const { return runner_; }
  MemoryPool& pool() { return pool_; }
  const std::shared_ptr<Sampler::Scratch>& sampler_scratch() const { return sampler_scratch_; }

  cache::CacheConfig cache_config(std::shared_ptr<const CachePolicy> policy, int context);
  MemoryUse model_memory() const;  // without any session
  void free_scratch();

 private:
  Engine(std::shared_ptr<const Pages> mapped, const std::string& name, const ModelOptions& options);

  PassRunner runner_;
  std::shared_ptr<Sampler::Scratch> sampler_scratch_;
  MemoryPool pool_;
};

}  // namespace kinglet::runtime
