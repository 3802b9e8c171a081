#include "adapter/stack.h"

#include <algorithm>
#include <cmath>

#include "adapter/formats/base_model.h"
#include "base/error.h"
#include "format/container.h"

namespace kinglet::adapter {
namespace {

void check_scale(const Stack::Entry& entry) {
  if (!std::isfinite(entry.scale))
    fail(ErrorCode::kInvalidArgument, "an adapter's scale must be a finite number, not {}", entry.scale);
  if (entry.weights->virtual_tokens() > 0 && entry.scale != 1)
    fail(ErrorCode::kInvalidArgument, "a prompt-tuning adapter's scale must be 0 or 1, not {}", entry.scale);
}

kernels::LowRankRows from_column(kernels::LowRankRows rows, int column) {
  rows.data = static_cast<const std::byte*>(rows.data) + column * (rows.is_int8 ? 1 : sizeof(float));
  return rows;
}

}  // namespace

Stack::Stack(const kernels::Kernels& path, const graph::Graph& graph, std::vector<Entry> entries)
    : floats_(*path.floats), entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.scale == 0; });
  format::Checksum checksum;
  for (const Entry& entry : entries_) {
    check_scale(entry);
    const std::uint64_t identity = entry.weights->identity();
    checksum.add(std::as_bytes(std::span(&identity, 1)));
    checksum.add(std::as_bytes(std::span(&entry.scale, 1)));
    for (std::size_t at = 0; at < entry.weights->prompt().size(); at += graph.hidden_size())
      virtual_inputs_.push_back(&entry.weights->prompt()[at]);
  }
  if (!entries_.empty()) identity_ = checksum.value();
  gather_terms(graph);
}

void Stack::gather_terms(const graph::Graph& graph) {
  for (graph::WeightId weight = 0; weight < std::ssize(graph.weights); ++weight) {
    starts_.push_back(static_cast<int>(terms_.size()));
    const std::size_t earlier = factors_.size();
    for (const auto& [weights, scale] : entries_) {
      const std::span<const AdapterWeights::Layer> layers = weights->layers();
      const auto layer = std::ranges::lower_bound(layers, weight, {}, &AdapterWeights::Layer::weight);
      if (layer == layers.end() || layer->weight != weight) continue;
      terms_.push_back({layer->down, layer->up, factors_.size()});
      for (int component = 0; component < layer->rank(); ++component)
        factors_.push_back(scale * layer->scale(component));
    }
    if (const std::size_t rank = factors_.size() - earlier; rank > kMaxRank) {
      fail(ErrorCode::kTooLarge,
           "the adapters have a total rank of {} on {}, past the limit of {}. Merge a large one into the "
           "model "
           "with `kinglet pack --merge-adapter`.",
           with_commas(rank), module_name(graph, weight), kMaxRank);
    }
  }
  starts_.push_back(static_cast<int>(terms_.size()));
}

void Stack::project_down(graph::WeightId weight, const float* input, float* low_rank) const {
  for (const Term& term : terms_of(weight)) {
    floats_.dots(input, term.down, static_cast<int>(term.down.stride), low_rank);
    for (int component = 0; component < term.down.count; ++component)
      *low_rank++ *= factors_[term.factors + component];
  }
}

void Stack::add_up_projection(graph::WeightId weight, const float* low_rank, int first, int count,
                              float* out) const {
  for (const Term& term : terms_of(weight)) {
    floats_.add_weighted(low_rank, from_column(term.up, first), count, out);
    low_rank += term.up.count;
  }
}

Work Stack::work_for(graph::WeightId weight) const {
  Work work;
  for (const Term& term : terms_of(weight)) {
    for (const kernels::LowRankRows& rows : {term.down, term.up}) {
      const std::uint64_t elements = rows.stride * rows.count;
      work += {elements * (rows.is_int8 ? 1 : sizeof(float)), elements};
    }
  }
  return work;
}

}  // namespace kinglet::adapter
