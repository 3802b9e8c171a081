// The loaded model behind a Model handle: mapped weights, graph, tokenizer, workers and memory pool. All its
// sessions share one executor, so forward passes are serialized by the engine lock (PassLock, ExclusiveLock).
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/cores.h"
#include "base/fair_mutex.h"
#include "base/pages.h"
#include "cache/cache.h"
#include "format/model_file.h"
#include "graph/executor.h"
#include "kinglet/model.h"
#include "runtime/memory_pool.h"
#include "runtime/pass_counters.h"
#include "runtime/sampling/sampler.h"
#include "runtime/settings.h"
#include "speculative/pass_costs.h"
#include "text/grammar/token_index.h"
#include "text/tokenizer/tokenizer.h"
#include "vocabulary/loaded_pack.h"

namespace kinglet::runtime {

// The weights, as views of the file's sections.
graph::Weights read_weights(const format::Container& file, const graph::Graph& graph);

class Engine {
 public:
  // Does not refuse a budget that is too small for a session: set_memory() does.
  Engine(const InputFile& file, std::uint64_t offset, std::uint64_t length, const ModelOptions& options);
  // A second engine on the same weights and kernels, with no budget or vocabulary pack, for tuning.
  Engine(const Engine& original, int threads);

  const kernels::Kernels& cpu_path() const { return cpu_path_; }
  const format::Container& file() const { return file_; }
  const format::ModelDescription& description() const { return description_; }
  const graph::Graph& graph() const { return graph_; }
  const graph::Weights& weights() const { return weights_; }
  cache::CacheConfig cache_config(std::shared_ptr<const CachePolicy> policy, int context);
  const text::Tokenizer& tokenizer() const { return tokenizer_; }
  const vocabulary::LoadedPack* vocabulary() const { return vocabulary_.get(); }  // null without a pack
  // Refuses `purpose`, which needs a probability for every token, on a reward model or input-only pack.
  void require_full_logits(std::string_view purpose) const;
  // Checksums that tell whether a saved KV cache, or saved token ids, are valid for this model.
  std::uint64_t identity() const;
  std::uint64_t tokenizer_identity() const;
  std::size_t longest_token() const { return longest_token_; }  // in bytes
  const text::grammar::TokenIndex& token_index() const;         // built by the first call
  struct ThinkingTokens {
    Token open;
    Token close;
  };
  const std::optional<ThinkingTokens>& thinking_tokens() const { return thinking_tokens_; }
  // The chat template's end-of-turn markers that are not a single token.
  std::span<const std::string> turn_end_texts() const { return turn_end_texts_; }
  const ModelInfo& info() const { return info_; }
  bool is_end(Token token) const { return std::ranges::count(info_.end_tokens, token) > 0; }
  void check_tokens(std::span<const Token> tokens) const;

  // Opening leaves the weights unread, so the first pass verifies their checksums as it pages them in. Needs
  // the engine lock, and returns false if it was stopped.
  bool verify_once(FunctionRef<bool()> stop = {});
  void mark_verified() { is_verified_ = true; }

  const std::shared_ptr<Sampler::Scratch>& sampler_scratch() const { return sampler_scratch_; }
  speculative::PassCosts& pass_costs() { return pass_costs_; }
  std::uint64_t verification_bytes() const {
    return verification_memory_.bytes().size();
  }  // for verifying draft tokens

  MemoryUse estimate_memory(const SessionOptions& options);
  void set_memory(std::uint64_t bytes);
  void free_scratch();

  PassCounters& counters() { return counters_; }
  // Thermal throttling: sleeps out the idle part of the duty cycle. Call it before taking the engine lock.
  void throttle(FunctionRef<bool()> stop = {}) const;

  ProfileKey profile_key() const;
  const Settings& settings() const { return settings_.back(); }  // needs the engine lock
  void apply_settings(const Settings& settings);  // with no more threads than it was opened with

  // The engine lock, for work other than a pass. Its holder may use the workers.
  using ExclusiveLock = std::unique_lock<FairMutex>;
  ExclusiveLock lock_exclusive();
  MemoryPool& pool() { return pool_; }
  Workers& workers() { return workers_; }

  struct LayerRange {
    int first = 0;
    int end = 0;  // 0: to the last
  };

  // The engine lock, for one pass or one round of speculation. Add up to kPassRows rows, then run them.
  class PassLock {
   public:
    PassLock(Engine& engine, Phase phase);
    PassLock(const PassLock&) = delete;
    PassLock& operator=(const PassLock&) = delete;
    ~PassLock();

    // Whether another thread is using the model too, and so would wait for a long pass.
    bool is_contended() const { return contended_; }
    void set_phase(Phase phase) { phase_ = phase; }
    void add(const graph::Row& row) { engine_.rows_.push_back(row); }
    void count_tokens(int count) { engine_.counters_.current().tokens += count; }  // committed ones only
    // False if it was stopped.
    bool run(FunctionRef<bool()> stop = {}, LayerRange layers = {0, 0});

    // Scratch for each row of a speculation round: its logits, contiguous across rows, and a hidden state.
    std::span<float> verification_logits(int row) const;
    float* verification_state(int row) const;
    void embed(Token token, float* state) const { engine_.executor_.embed(engine_.weights_, token, state); }

   private:
    Engine& engine_;
    std::lock_guard<FairMutex> lock_;
    Phase phase_;
    RateLimiter::Time began_ = RateLimiter::Clock::now();
    int threads_ = 1;
    bool contended_;
  };

 private:
  Engine(std::shared_ptr<const Pages> pages, const std::string& name, const ModelOptions& options);

  Settings choose_settings(const ModelOptions& options);
  void apply_template_markers();
  MemoryUse model_memory() const;  // without any session

  const kernels::Kernels& cpu_path_;
  std::shared_ptr<const Pages> pages_;
  format::Container file_;
  std::vector<format::Section> unverified_ = file_.sections();
  std::atomic<bool> is_verified_ = false;
  format::ModelDescription description_;
  graph::Graph graph_;
  graph::Weights weights_;
  std::unique_ptr<const vocabulary::LoadedPack> vocabulary_;
  std::vector<const float*> key_profiles_;
  text::Tokenizer tokenizer_;
  std::size_t longest_token_ = 0;
  std::optional<ThinkingTokens> thinking_tokens_;
  std::vector<std::string> turn_end_texts_;
  mutable std::mutex token_index_mutex_;
  mutable std::optional<text::grammar::TokenIndex> token_index_;
  FastCores cores_;
  ModelInfo info_;
  std::list<Settings> settings_;  // the last is current; sleeping workers may still point to the others
  PassCounters counters_;
  Workers workers_;
  graph::Executor executor_;
  Pages verification_memory_;
  speculative::PassCosts pass_costs_;
  std::shared_ptr<Sampler::Scratch> sampler_scratch_;
  MemoryPool pool_;
  FairMutex pass_mutex_{[this] {
    executor_.free_scratch();
    verification_memory_.release();
  }};
  std::thread::id last_thread_;
  std::vector<graph::Row> rows_;
};

}  // namespace kinglet::runtime
