// Runs the float model over a few windows of text, one layer at a time, so that only that layer is in memory.
#pragma once

#include <map>
#include <vector>

#include "graph/executor.h"
#include "kinglet/types.h"
#include "pack/panels.h"
#include "pack/profiles.h"

namespace kinglet::packing {

class Calibration {
 public:
  // Each window has at least two tokens.
  Calibration(const Job& job, const std::vector<std::vector<Token>>& windows);

  // Call it for each layer in turn. `between_passes` may throw, to give up.
  void run_layer(int layer, FunctionRef<void()> between_passes);

  // What the last layer run gave to its linear operations and its attention; after the model's last layer,
  // to the head too.
  const Samples& samples(graph::ValueId value) const { return samples_.at(value); }
  std::span<const int> positions() const { return positions_; }  // of each sample

 private:
  struct Window {
    int tokens;
    std::vector<float> stream;  // [tokens][hidden]
  };

  void load(graph::WeightId weight);
  void run_window(int layer, Window& window, FunctionRef<void()> between_passes);

  Job job_;
  graph::Executor executor_;
  std::vector<Window> windows_;
  std::vector<int> positions_;
  graph::Weights weights_;
  std::vector<std::vector<float>> loaded_;
  std::map<graph::ValueId, Samples> samples_;
};

}  // namespace kinglet::packing
