// Counters of the bytes that a model has read and the operations that it has run, for estimating energy.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace kinglet {

struct Work {
  std::uint64_t bytes = 0;       // read, in each forward pass. Not activations: they stay in CPU caches.
  std::uint64_t operations = 0;  // multiply-adds

  Work& operator+=(const Work& other) noexcept {
    bytes += other.bytes;
    operations += other.operations;
    return *this;
  }
};

struct PhaseTraffic {
  Work weights{};  // including the verification of draft tokens
  Work cache{};    // the KV cache: attention and compression
  Work adapters{};
  Work draft{};  // a SharedDraft's own. A smaller model that drafts has its own counters.
  std::uint64_t tokens = 0;
  double seconds = 0;         // busy time, without pauses, pacing or thermal throttling
  double thread_seconds = 0;  // the same, times the thread count

  Work total() const noexcept {
    Work sum;
    for (const Work* part : {&weights, &cache, &adapters, &draft}) sum += *part;
    return sum;
  }
  // The difference from an earlier reading.
  PhaseTraffic since(const PhaseTraffic& earlier) const noexcept;
};

// A forward pass counts as decoding if each of its sessions got just one new token, plus any draft tokens.
// Any other counts as prefill (`prompt`).
struct Traffic {
  PhaseTraffic prompt{};
  PhaseTraffic decoding{};
};

}  // namespace kinglet
