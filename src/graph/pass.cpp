#include "graph/pass.h"

#include <algorithm>
#include <cmath>

namespace kinglet::graph {

std::size_t angles_per_row(const Graph& graph) {
  std::size_t floats = 0;
  for (const std::vector<float>& rope : graph.ropes) floats += 2 * rope.size();
  return floats;
}

void write_angles(const Graph& graph, int position, float* out) {
  for (const std::vector<float>& rope : graph.ropes) {
    for (std::size_t pair = 0; pair < rope.size(); ++pair) {
      const float angle = static_cast<float>(position) * rope[pair];  // in float, as models are trained
      out[pair] = std::cos(angle);
      out[rope.size() + pair] = std::sin(angle);
    }
    out += 2 * rope.size();
  }
}

void Pass::turn(int rope, int row, const float* head, float* out) const {
  const float* cosines = angles.data() + row * angles_per_row(graph);
  for (int earlier = 0; earlier < rope; ++earlier) cosines += 2 * graph.ropes[earlier].size();
  const auto half = static_cast<int>(graph.ropes[rope].size());
  path.floats->rope(head, cosines, cosines + half, half, out);
}

void Pass::for_each_row(FunctionRef<void(int row, int worker)> body) const {
  const int count = row_count();
  if (count <= 2) {
    for (int row = 0; row < count; ++row) body(row, 0);
    return;
  }
  const int each = count <= 32 ? 2 : 16;
  workers.parallel_for((count + each - 1) / each, threads, [&](int task, int worker) {
    for (int row = task * each; row < std::min(count, (task + 1) * each); ++row) body(row, worker);
  });
}

}  // namespace kinglet::graph
