#include "cache/kv/full_cache.h"

#include "cache/kv/float_layer.h"

namespace kinglet::cache {
namespace {

constexpr std::string_view kSection = "cache.floats";

}  // namespace

FullCache::FullCache(const CacheConfig& design) : design_(design) {
  for (const graph::Layer& layer : design.graph->layers) {
    states_.emplace_back();
    if (!layer.keeps_all()) continue;
    auto state = std::make_unique<FloatKvLayer>(*design.path, layer.attention, design.context);
    const std::size_t block = kernels::float_block_bytes(graph::channels_of(layer.attention));
    for (int head = 0; head < layer.attention.key_heads; ++head) {
      runs_.emplace_back(reinterpret_cast<std::byte*>(state->keys(head, 0)), block);
      runs_.emplace_back(reinterpret_cast<std::byte*>(state->values(head, 0)), block);
    }
    states_.back() = std::move(state);
  }
}

std::uint64_t FullCache::bytes(const graph::Graph& graph, int slots) {
  std::uint64_t total = 0;
  for (const graph::Layer& layer : graph.layers)
    total += layer.keeps_all() ? FloatKvLayer::bytes(layer.attention, slots) : 0;
  return total;
}

CacheStatus FullCache::status() const {
  return {.budget = bytes(*design_.graph, design_.context), .bytes = bytes(*design_.graph, length_)};
}

void FullCache::for_each_run(int slots, FunctionRef<void(std::size_t, std::span<std::byte>)> body) const {
  for (std::size_t run = 0; run < runs_.size(); ++run)
    body(run, {runs_[run].first, runs_[run].second * kernels::blocks_for(slots)});
}

int FullCache::rewind(int length) {
  if (length >= length_) return length_;
  for (std::size_t layer = 0; layer < states_.size(); ++layer) {
    if (design_.graph->layers[layer].keeps_all())
      static_cast<FloatKvLayer&>(*states_[layer]).wipe(length, length_);
  }
  return length_ = length;
}

int FullCache::pin(int count) {
  pinned_ = count;
  return length_;
}

int FullCache::can_adopt(const Cache& other) const {
  return dynamic_cast<const FullCache*>(&other) != nullptr ? std::min(other.length(), design_.context) : 0;
}

void FullCache::adopt(const Cache& other, int length) {
  rewind(0);
  static_cast<const FullCache&>(other).for_each_run(length, [&](std::size_t run, std::span<std::byte> bytes) {
    std::ranges::copy(bytes, runs_[run].first);
  });
  length_ = kernels::round_up(length, kernels::kBlockSlots);
  rewind(length);
}

std::unique_ptr<Cache> FullCache::clone(std::uint64_t /*bytes*/) const {
  auto copy = std::make_unique<FullCache>(design_);
  copy->adopt(*this, length_);
  copy->pinned_ = pinned_;
  return copy;
}

void FullCache::save(format::ContainerWriter& file) const {
  file.begin(kSection);
  for_each_run(length_, [&](std::size_t /*run*/, std::span<std::byte> bytes) { file.append(bytes); });
}

bool FullCache::load(const format::Container& file, int length, int pinned, FunctionRef<void(Bytes)> read) {
  if (!file.contains(kSection) || length > design_.context) return false;
  Bytes saved = file.unchecked(file.section(kSection));
  if (saved.size() != bytes(*design_.graph, length)) file.fail_damaged("its cache has the wrong size");
  rewind(0);
  for_each_run(length, [&](std::size_t /*run*/, std::span<std::byte> bytes) {
    std::ranges::copy(saved.first(bytes.size()), bytes.begin());
    if (read) read(saved.first(bytes.size()));
    saved = saved.subspan(bytes.size());
  });
  length_ = length;
  pinned_ = pinned;
  return true;
}

}  // namespace kinglet::cache
