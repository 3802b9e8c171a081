// What a model has read and computed, from which its energy follows.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace kinglet {

struct Work {
  std::uint64_t bytes = 0;       // once for each pass that reads them. Activations stay in the CPU's caches.
  std::uint64_t operations = 0;  // multiply-adds

  Work& operator+=(const Work& other) noexcept {
    bytes += other.bytes;
    operations += other.operations;
    return *this;
  }
};

struct PhaseTraffic {
  Work weights{};  // with the checking of guesses
  Work cache{};    // attention, and what compressing reads
  Work adapters{};
  Work draft{};  // a SharedDraft's own. A smaller model that drafts has its own counters.
  std::uint64_t tokens = 0;
  double seconds = 0;         // at work: no pause, pacing or rest
  double thread_seconds = 0;  // the same, times the threads

  Work total() const noexcept {
    Work sum;
    for (const Work* part : {&weights, &cache, &adapters, &draft}) sum += *part;
    return sum;
  }
  // Leaves what has happened since `earlier`.
  PhaseTraffic since(const PhaseTraffic& earlier) const noexcept;
};

// A pass is decoding if each of its sessions was given just one more token, with or without guesses.
struct Traffic {
  PhaseTraffic prompt{};
  PhaseTraffic decoding{};
};

}  // namespace kinglet
