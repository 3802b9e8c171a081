#include "quantize/calibration/retrieval_heads.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cache/cache.h"

namespace kinglet::quantize {
namespace {

constexpr int kQueryStride = 4;
constexpr int kMinDistance = 48;
constexpr float kRunningMeanRate = 0.1F;
// Attention up to this many times a slot's running mean does not count: eviction would have kept that slot.
constexpr float kSpikeThreshold = 8;

// The attention weights of one query, over the samples from `first` to itself.
std::vector<float> attention_weights(const graph::AttentionShape& shape, int query_head,
                                     const AttentionSamples& samples, std::size_t first,
                                     std::size_t query_index) {
  const float* query = samples.queries.row(query_index) + query_head * shape.head_size;
  std::vector<float> weights;
  for (std::size_t index = first; index <= query_index; ++index) {
    const float* key = samples.keys.row(index) + query_head / shape.group() * shape.head_size;
    weights.push_back(shape.scale * std::transform_reduce(query, query + shape.head_size, key, 0.0F));
  }
  const float max_score = std::ranges::max(weights);
  float total = 0;
  for (float& weight : weights) total += weight = std::exp(weight - max_score);
  for (float& weight : weights) weight /= total;
  return weights;
}

}  // namespace

float retrieval_score(const graph::AttentionShape& shape, int head, const AttentionSamples& samples) {
  std::vector<float> running_mean;
  double score = 0;
  int queries = 0;
  for (std::size_t query_index = 0; query_index < samples.positions.size(); ++query_index) {
    const int position = samples.positions[query_index];
    if (position == 0) running_mean.clear();
    if (position % kQueryStride != 0) continue;
    running_mean.resize(position + 1);
    for (int member = 0; member < shape.group(); ++member, ++queries) {
      const std::vector<float> weights = attention_weights(shape, head * shape.group() + member, samples,
                                                           query_index - position, query_index);
      for (int slot = cache::kMinSinks; slot <= position; ++slot) {
        if (slot + kMinDistance <= position)
          score += std::pow(std::max(weights[slot] - kSpikeThreshold * running_mean[slot], 0.0F), 2);
        running_mean[slot] +=
            kRunningMeanRate / static_cast<float>(shape.group()) * (weights[slot] - running_mean[slot]);
      }
    }
  }
  return static_cast<float>(score / queries);
}

}  // namespace kinglet::quantize
