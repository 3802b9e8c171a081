#include "cache/kv/full_cache.h"

#include "cache/kv/float_layer.h"

namespace kinglet::cache {
namespace {

constexpr std::string_view kSection = "cache.floats";

}  // namespace

FullCache::FullCache(const CacheConfig& config) : config_(config) {
  for (const graph::Layer& layer : config.graph->layers) {
    states_.emplace_back();
    if (!layer.is_full_attention()) continue;
    auto state = std::make_unique<FloatKvLayer>(*config.path, layer.attention, config.context);
    const std::size_t block = kernels::float_block_bytes(graph::channels_of(layer.attention));
    for (int head = 0; head < layer.attention.kv_heads; ++head) {
      runs_.emplace_back(reinterpret_cast<std::byte*>(state->keys(head, 0)), block);
      runs_.emplace_back(reinterpret_cast<std::byte*>(state->values(head, 0)), block);
    }
    states_.back() = std::move(state);
  }
}

std::uint64_t FullCache::bytes(const graph::Graph& graph, int slots) {
  std::uint64_t total = 0;
  for (const graph::Layer& layer : graph.layers)
    total += layer.is_full_attention() ? FloatKvLayer::bytes(layer.attention, slots) : 0;
  return total;
}

CacheStatus FullCache::status() const {
  return {.budget = bytes(*config_.graph, config_.context), .bytes = bytes(*config_.graph, length_)};
}

void FullCache::for_each_run(int slots, FunctionRef<void(std::size_t, std::span<std::byte>)> body) const {
  for (std::size_t run = 0; run < runs_.size(); ++run)
    body(run, {runs_[run].first, runs_[run].second * kernels::blocks_for(slots)});
}

int FullCache::rewind(int length) {
  if (length >= length_) return length_;
  for (std::size_t layer = 0; layer < states_.size(); ++layer) {
    if (config_.graph->layers[layer].is_full_attention())
      static_cast<FloatKvLayer&>(*states_[layer]).wipe(length, length_);
  }
  return length_ = length;
}

int FullCache::set_sinks(int count) {
  sinks_ = count;
  return length_;
}

int FullCache::reusable_prefix(const Cache& other, int limit) const {
  return dynamic_cast<const FullCache*>(&other) != nullptr
             ? std::min({other.length(), config_.context, limit})
             : 0;
}

void FullCache::copy_prefix(const Cache& other, int length) {
  rewind(0);
  static_cast<const FullCache&>(other).for_each_run(length, [&](std::size_t run, std::span<std::byte> bytes) {
    std::ranges::copy(bytes, runs_[run].first);
  });
  length_ = kernels::round_up(length, kernels::kBlockSlots);
  rewind(length);
}

std::unique_ptr<Cache> FullCache::clone(std::uint64_t /*bytes*/) const {
  auto copy = std::make_unique<FullCache>(config_);
  copy->copy_prefix(*this, length_);
  copy->sinks_ = sinks_;
  return copy;
}

void FullCache::save(format::ContainerWriter& file) const {
  file.begin(kSection);
  for_each_run(length_, [&](std::size_t /*run*/, std::span<std::byte> bytes) { file.append(bytes); });
}

bool FullCache::load(const format::Container& file, int length, int sinks,
                     FunctionRef<void(Bytes)> on_consumed) {
  if (!file.contains(kSection) || length > config_.context) return false;
  Bytes saved = file.unchecked(file.section(kSection));
  if (saved.size() != bytes(*config_.graph, length)) file.fail_damaged("its cache has the wrong size");
  rewind(0);
  for_each_run(length, [&](std::size_t /*run*/, std::span<std::byte> bytes) {
    std::ranges::copy(saved.first(bytes.size()), bytes.begin());
    if (on_consumed) on_consumed(saved.first(bytes.size()));
    saved = saved.subspan(bytes.size());
  });
  length_ = length;
  sinks_ = sinks;
  return true;
}

}  // namespace kinglet::cache
