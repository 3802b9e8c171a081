#include "graph/pass.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kinglet::graph {

std::size_t angles_offset(const Graph& graph, int rope) {
  std::size_t floats = 0;
  for (int earlier = 0; earlier < rope; ++earlier) floats += 2 * graph.ropes[earlier].size();
  return floats;
}

std::uint64_t bytes_per_step(const Graph& graph, const Weights& weights) {
  std::uint64_t bytes = 0;
  for (const Op& op : graph.ops) {
    if (op.is(ops::kLinear)) {
      const Weight& weight = weights[op.weight];
      bytes += weight.scan.empty() ? weight.matrix.bytes() : weight.scan.work_for(weight.matrix).bytes;
    }
    if (!op.is(ops::kExperts)) continue;
    const Op& route = graph.ops[op.inputs[1]];
    for (const WeightId weight : op.weights())
      bytes += weights[weight].matrix.bytes() * route.sizes[0] / route.width;
  }
  return bytes;
}

std::size_t angles_per_row(const Graph& graph) {
  return angles_offset(graph, static_cast<int>(graph.ropes.size()));
}

void write_angles(const Graph& graph, int position, float* out) {
  for (const std::vector<float>& rope : graph.ropes) {
    for (std::size_t pair = 0; pair < rope.size(); ++pair) {
      // In float, as in training. Far past the trained context, a float cannot tell adjacent positions apart.
      const float angle =
          position < graph.trained_context
              ? static_cast<float>(position) * rope[pair]
              : static_cast<float>(std::fmod(double{rope[pair]} * position, 2 * std::numbers::pi));
      out[pair] = std::cos(angle);
      out[rope.size() + pair] = std::sin(angle);
    }
    out += 2 * rope.size();
  }
}

const float* Pass::angles_of(int row) const {
  return angles.data() + (rows[row] - all_rows.data()) * angles_per_row(graph);
}

void Pass::apply_rope(int rope, int row, const float* head, float* out) const {
  const float* cosines = angles_of(row) + angles_offset(graph, rope);
  const auto half = static_cast<int>(graph.ropes[rope].size());
  path.floats->rope(head, cosines, cosines + half, half, out);
}

void Pass::for_each_index(int count, RowFunction body) const {
  if (!body) return;
  if (count <= 2) {
    for (int row = 0; row < count; ++row) body(row, 0);
    return;
  }
  const int rows_per_task = count <= 32 ? 2 : 16;
  workers.parallel_for((count + rows_per_task - 1) / rows_per_task, threads, [&](int task, int worker) {
    for (int row = task * rows_per_task; row < std::min(count, (task + 1) * rows_per_task); ++row)
      body(row, worker);
  });
}

}  // namespace kinglet::graph
