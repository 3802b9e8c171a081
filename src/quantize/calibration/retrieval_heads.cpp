#include "quantize/calibration/retrieval_heads.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cache/cache.h"

namespace kinglet::quantize {
namespace {

constexpr int kQueryStride = 4;
constexpr int kMinDistance = 48;
constexpr float kFreshShare = 0.1F;
// Attention up to this many times a slot's running mean does not count: eviction would have kept that slot.
constexpr float kForeseen = 8;

// The attention weights of one query, over the samples from `first` to itself.
std::vector<float> attention_of(const graph::AttentionShape& shape, int query_head,
                                const AttentionSamples& samples, std::size_t first, std::size_t own) {
  const float* query = samples.queries.row(own) + query_head * shape.head_size;
  std::vector<float> weights;
  for (std::size_t index = first; index <= own; ++index) {
    const float* key = samples.keys.row(index) + query_head / shape.group() * shape.head_size;
    weights.push_back(shape.scale * std::transform_reduce(query, query + shape.head_size, key, 0.0F));
  }
  const float top = std::ranges::max(weights);
  float total = 0;
  for (float& weight : weights) total += weight = std::exp(weight - top);
  for (float& weight : weights) weight /= total;
  return weights;
}

}  // namespace

float retrieval_score(const graph::AttentionShape& shape, int head, const AttentionSamples& samples) {
  std::vector<float> usual;
  double demand = 0;
  int queries = 0;
  for (std::size_t own = 0; own < samples.positions.size(); ++own) {
    const int position = samples.positions[own];
    if (position == 0) usual.clear();
    if (position % kQueryStride != 0) continue;
    usual.resize(position + 1);
    for (int member = 0; member < shape.group(); ++member, ++queries) {
      const std::vector<float> weights =
          attention_of(shape, head * shape.group() + member, samples, own - position, own);
      for (int slot = cache::kMinPinned; slot <= position; ++slot) {
        if (slot + kMinDistance <= position)
          demand += std::pow(std::max(weights[slot] - kForeseen * usual[slot], 0.0F), 2);
        usual[slot] += kFreshShare / static_cast<float>(shape.group()) * (weights[slot] - usual[slot]);
      }
    }
  }
  return static_cast<float>(demand / queries);
}

}  // namespace kinglet::quantize
