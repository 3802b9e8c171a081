// Samples what flows through each layer of the float model, on a few windows of text.
#pragma once

#include <map>

#include "quantize/calibration/layerwise.h"
#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {

class Calibration {
 public:
  // Each window has at least two tokens.
  Calibration(const Job& job, const Windows& windows) : job_(job), states_(job, windows) {}

  // The most that one layer's floats, its samples and the hidden states take.
  static std::uint64_t bytes(const graph::Graph& graph, const Windows& windows);

  // Call it for each layer in turn. `between_passes` may throw, to give up.
  void run_layer(int layer, FunctionRef<void()> between_passes);

  // What the last layer run gave to its linear operations and its attention; after the model's last layer,
  // to the head too.
  const Samples& samples(graph::ValueId value) const { return samples_.at(value); }
  std::span<const int> positions() const { return states_.positions(); }  // of each sample

 private:
  Job job_;
  HiddenStates states_;
  std::map<graph::ValueId, Samples> samples_;
};

}  // namespace kinglet::quantize
