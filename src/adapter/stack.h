// A session's active adapters and their scales, applied unmerged by the executor. The model's weights are
// never modified.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "adapter/adapter_weights.h"
#include "graph/modules.h"

namespace kinglet::adapter {

class Stack final : public graph::Adapter {
 public:
  struct Entry {
    std::shared_ptr<const AdapterWeights> weights;
    float scale;
  };

  // Refuses a scale that an adapter cannot take, and more than kMaxRank on one layer.
  Stack(const kernels::Kernels& path, const graph::Graph& graph, std::vector<Entry> entries);

  // A checksum of the adapters' weights, scales and order. 0 for a stack that changes nothing.
  std::uint64_t identity() const { return identity_; }
  bool has_layers() const { return !terms_.empty(); }
  int virtual_tokens() const { return static_cast<int>(virtual_inputs_.size()); }
  const float* virtual_input(int position) const { return virtual_inputs_[position]; }

  bool adapts(graph::WeightId weight) const override { return starts_[weight] < starts_[weight + 1]; }
  void project_down(graph::WeightId weight, const float* input, float* low_rank) const override;
  void add_up_projection(graph::WeightId weight, const float* low_rank, int first, int count,
                         float* out) const override;
  Work work_for(graph::WeightId weight) const override;

 private:
  // One adapter's LoRA matrices for one linear layer.
  struct Term {
    kernels::LowRankRows down;
    kernels::LowRankRows up;
    std::size_t factors;  // its offset in factors_
  };

  std::span<const Term> terms_of(graph::WeightId weight) const {
    return std::span(terms_).subspan(starts_[weight], starts_[weight + 1] - starts_[weight]);
  }
  void gather_terms(const graph::Graph& graph);

  const kernels::FloatKernels& floats_;
  std::vector<Entry> entries_;
  std::vector<int> starts_;  // by weight, into terms_
  std::vector<Term> terms_;
  std::vector<float> factors_;  // for each rank component: the product of all its scales
  std::vector<const float*> virtual_inputs_;
  std::uint64_t identity_ = 0;
};

}  // namespace kinglet::adapter
