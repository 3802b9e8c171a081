// Runs a model's forward passes, one at a time. It owns what they share: the executor, the worker threads and
// their settings, and the engine lock (PassLock, ExclusiveLock). It knows nothing of sessions.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cores.h"
#include "base/fair_mutex.h"
#include "graph/executor.h"
#include "runtime/encoder/batch.h"
#include "runtime/loaded_model.h"
#include "runtime/pass_counters.h"
#include "runtime/settings.h"
#include "speculative/pass_costs.h"

namespace kinglet::runtime {

class PassRunner {
 public:
  PassRunner(const LoadedModel& model, const ModelOptions& options);
  static graph::Executor::Options executor_options(const LoadedModel& model);

  std::uint64_t bytes() const { return executor_.bytes() + verification_bytes(); }
  // The part of those that is for verifying draft tokens.
  std::uint64_t verification_bytes() const { return row_outputs_.bytes().size(); }
  void free_scratch() { pass_mutex_.run_or_defer(); }

  // Opening leaves the weights unread, so the first pass verifies their checksums as it pages them in. Needs
  // the engine lock, and returns false if it was stopped.
  bool verify_once(FunctionRef<bool()> stop = {});
  void mark_verified() { is_verified_ = true; }
  bool is_verified() const { return is_verified_; }

  speculative::PassCosts& pass_costs() { return pass_costs_; }
  PassCounters& counters() { return counters_; }
  // Thermal throttling: sleeps out the idle part of the duty cycle. Call it before taking the engine lock.
  void throttle(FunctionRef<bool()> stop = {}) const;

  bool is_tuned() const { return is_tuned_; }                    // its first settings came from a profile
  const Settings& settings() const { return settings_.back(); }  // needs the engine lock
  void apply_settings(const Settings& settings);  // with no more threads than it was opened with

  // The engine lock, for work other than a pass. Its holder may use the workers.
  using ExclusiveLock = std::unique_lock<FairMutex>;
  ExclusiveLock lock_exclusive();
  Workers& workers() { return workers_; }

 private:
  friend class PassLock;

  Settings choose_settings(const ModelOptions& options);

  const LoadedModel& model_;
  std::vector<format::Section> unverified_;
  std::atomic<bool> is_verified_ = false;
  FastCores cores_ = fast_cores();
  bool is_tuned_ = false;
  std::list<Settings> settings_;  // the last is current; sleeping workers may still point to the others
  PassCounters counters_;
  Workers workers_;
  graph::Executor executor_;
  Pages row_outputs_;  // for verifying draft tokens, or an encoder's hidden states
  speculative::PassCosts pass_costs_;
  FairMutex pass_mutex_{[this] {
    executor_.free_scratch();
    row_outputs_.release();
  }};
  std::thread::id last_thread_;
  std::vector<graph::Row> rows_;
};

struct LayerRange {
  int first = 0;
  int end = 0;  // 0: to the last
};

// The engine lock, for one pass or one round of speculation. Add up to kPassRows rows, then run them.
class PassLock {
 public:
  PassLock(PassRunner& runner, Phase phase);
  PassLock(const PassLock&) = delete;
  PassLock& operator=(const PassLock&) = delete;
  ~PassLock();

  // Whether another thread is using the model too, and so would wait for a long pass.
  bool is_contended() const { return contended_; }
  void set_phase(Phase phase) { phase_ = phase; }
  void add(const graph::Row& row) { runner_.rows_.push_back(row); }
  void count_tokens(int count) { runner_.counters_.current().tokens += count; }  // committed ones only
  // False if it was stopped.
  bool run(FunctionRef<bool()> stop = {}, LayerRange layers = {0, 0});
  // For a tree of rows: see Executor::commit_path(). Add the path's rows first.
  int max_tree_rows() const { return runner_.executor_.max_tree_rows(); }
  void commit_path(std::span<const int> indices);

  // Scratch for each row of a speculation round: its logits, contiguous across rows, and a hidden state.
  std::span<float> verification_logits(int row) const;
  float* verification_state(int row) const;
  std::size_t state_stride() const { return tensor::stride_for(runner_.executor_.plan().boundary_width); }
  // For an encoder, in place of add() and run(). The caller moves to the prefill threads' CPUs.
  BatchContext encoder_context();

  void embed(Token token, float* state) const {
    runner_.executor_.embed(runner_.model_.weights(), token, state);
  }

 private:
  PassRunner& runner_;
  std::lock_guard<FairMutex> lock_;
  Phase phase_;
  RateLimiter::Time began_ = RateLimiter::Clock::now();
  int threads_ = 1;
  bool contended_;
};

}  // namespace kinglet::runtime
