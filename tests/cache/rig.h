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
  int trained = 1024;
  int context = 1024;
  float key_bias = 0;     // on one low-frequency channel, before RoPE
  int seeking_head = -1;  // the head that attends to distant tokens during calibration
  int threads = 1;
};

// Each token's key, value and queries are seeded by its id, before RoPE.
class Rig {
 public:
  Rig(const kernels::Kernels& path, const RigShape& shape, std::shared_ptr<const CachePolicy> policy);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  const cache::CacheConfig& design() const { return design_; }
  std::unique_ptr<cache::Cache> make(std::uint64_t bytes = UINT64_MAX) const;
  std::uint64_t bytes_for(int tokens) const;  // uncompressed

  // Prefills the tokens that the cache lacks, at most `chunk` per pass. Returns the last one's outputs.
  std::vector<float> feed(cache::Cache& cache, std::span<const int> tokens, int chunk = 64) const;
  // The last token's exact outputs, with each token `distance(position)` before it. Negative: masked out.
  std::vector<float> expected(std::span<const int> tokens,
                              FunctionRef<int(int position)> distance = {}) const;

  // The queries of token kLookup + t single out token t's key, if that is `distance` positions back.
  static constexpr int kAsks = 1'000'000;
  void aim_at(int distance) { aim_ = distance; }
  // Token kSameKey + t has token t's key and another value.
  static constexpr int kEchoes = 2'000'000;
  // Tokens from this one on have values of about 100.
  static constexpr int kLoud = 4'000'000;
  std::vector<float> value(int token, int head) const;

 private:
  std::vector<float> turned(std::vector<float> vector, int position) const;
  std::vector<float> key(int token, int head) const;
  std::vector<float> query(int token, int head, int member) const;
  std::vector<float> attend(graph::AttentionState& state, int token, int position, bool wanted) const;

  const kernels::Kernels& path_;
  RigShape shape_;
  graph::Graph graph_;
  std::vector<float> profile_;
  const float* profiles_[1];
  Workers workers_;
  cache::CacheConfig design_;
  int aim_ = 0;
};

// 1, 2, 3 and so on.
std::vector<int> counting(int count);

}  // namespace kinglet::testing
