// Collects the float model's activations on a few windows of calibration text, one layer at a time.
#pragma once

#include <map>

#include "quantize/calibration/layerwise.h"
#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {

class Calibration {
 public:
  // Each window has at least two tokens.
  Calibration(const Job& job, const Windows& windows) : job_(job), states_(job, windows) {}

  // The peak memory of one layer's float weights, its samples and the hidden states.
  static std::uint64_t bytes(const graph::Graph& graph, const Windows& windows);

  // Call it for each layer in order. `between_passes` may throw to cancel.
  void run_layer(int layer, FunctionRef<void()> between_passes);

  // An input of the latest layer's linear or attention ops or, after the last layer, of the head.
  const Samples& samples(graph::ValueId value) const { return samples_.at(value); }
  std::span<const int> positions() const { return states_.positions(); }  // of each sample

 private:
  Job job_;
  HiddenStates states_;
  std::map<graph::ValueId, Samples> samples_;
};

}  // namespace kinglet::quantize
