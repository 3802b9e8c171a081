#include "cache/kv/profile.h"

#include <cmath>

namespace kinglet::cache {

void write_rope_angles(const graph::Graph& graph, int layer, double position, float* out) {
  const int rope = graph.rope_of(layer);
  const int half = graph.layers[layer].attention.head_size / 2;
  for (int pair = 0; pair < half; ++pair) {
    const double angle = rope == graph::kNone ? 0 : position * graph.ropes[rope][pair];
    out[pair] = static_cast<float>(std::cos(angle));
    out[half + pair] = static_cast<float>(std::sin(angle));
  }
}

}  // namespace kinglet::cache
