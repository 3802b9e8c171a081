// Computes a reward head's features: runs a prompt and reply through the model's first layers, and joins the
// mean of the reply's hidden states with the last token's. States are taken after the model's final norm.
#pragma once

#include "runtime/reservation.h"
#include "runtime/reward/reward_input.h"

namespace kinglet::runtime {

inline std::size_t feature_count(const graph::Graph& graph) { return std::size_t{2} * graph.hidden_size(); }

// Has a KV cache for those layers alone, and reuses the prompt prefix shared with the previous input.
class Pooler {
 public:
  // Borrows `backbone`, which is from graph::truncated_graph(), and `adapter`, which may be null.
  Pooler(const std::shared_ptr<Engine>& engine, const graph::Graph& backbone, const graph::Adapter* adapter,
         int max_tokens);

  static std::uint64_t bytes(Engine& engine, const graph::Graph& backbone, int max_tokens);

  // `report` gets the fraction done, while the engine is unlocked. It may throw.
  void pool(const RewardInput& input, std::span<float> features, FunctionRef<void(double)> report);

 private:
  int run_pass(const RewardInput& input);
  float* state(int row) const { return states_.as<float>() + row * stride_; }

  const graph::Graph& backbone_;
  const graph::Adapter* adapter_;
  cache::CacheConfig config_;
  Reservation reservation_;
  std::size_t stride_;
  Pages states_;  // of one pass
  std::unique_ptr<cache::Cache> cache_;
  std::vector<Token> cached_tokens_;
};

}  // namespace kinglet::runtime
