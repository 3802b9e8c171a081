// Test rig: a one-layer KV cache driven without a model, and naive softmax attention to compare it with.
#pragma once

#include <memory>
#include <vector>

#include "cache/cache.h"
#include "graph/graph.h"

namespace kinglet::testing {

struct RigShape {
  int head_size = 64;
  int key_heads = 1;
  int group = 2;
  int trained_context = 1024;
  int context = 1024;
  float key_bias = 0;       // on one low-frequency channel, before RoPE
  int retrieval_head = -1;  // the head that attends to distant tokens during calibration
  int threads = 1;
};

// Each token's key, value and queries are seeded by its id, before RoPE.
class Rig {
 public:
  Rig(const kernels::Kernels& path, const RigShape& shape, std::shared_ptr<const CachePolicy> policy);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  const cache::CacheConfig& config() const { return config_; }
  std::unique_ptr<cache::Cache> make(std::uint64_t bytes = UINT64_MAX) const;
  std::uint64_t bytes_for(int tokens) const;  // uncompressed

  // Prefills the tokens that the cache lacks, at most `chunk` per pass. Returns the last one's outputs.
  std::vector<float> feed(cache::Cache& cache, std::span<const int> tokens, int chunk = 64) const;
  // The last token's exact outputs, with each token `distance(position)` before it. Negative: masked out.
  std::vector<float> expected(std::span<const int> tokens,
                              FunctionRef<int(int position)> distance = {}) const;

  // The queries of token kLookup + t single out token t's key, if that is `distance` positions back.
  static constexpr int kLookup = 1'000'000;
  void set_lookup_distance(int distance) { lookup_distance_ = distance; }
  // Token kSameKey + t has token t's key and another value.
  static constexpr int kSameKey = 2'000'000;
  // Tokens from this one on have values of about 100.
  static constexpr int kLargeValue = 4'000'000;
  std::vector<float> value(int token, int head) const;

 private:
  std::vector<float> with_rope(std::vector<float> vector, int position) const;
  std::vector<float> key(int token, int head) const;
  std::vector<float> query(int token, int head, int member) const;
  std::vector<float> attend(graph::AttentionState& state, int token, int position, bool needs_output) const;

  const kernels::Kernels& path_;
  RigShape shape_;
  graph::Graph graph_;
  std::vector<float> profile_;
  const float* profiles_[1];
  Workers workers_;
  cache::CacheConfig config_;
  int lookup_distance_ = 0;
};

// 1, 2, 3 and so on.
std::vector<int> iota_tokens(int count);

}  // namespace kinglet::testing
