// One batch of rows on its way through the plan: what all kinds of step need.
#pragma once

#include <span>
#include <vector>

#include "base/workers.h"
#include "graph/modules.h"
#include "graph/plan.h"
#include "tensor/matmul.h"

namespace kinglet::graph {

enum class OutputKind : std::uint8_t {
  kNothing,
  kHidden,  // the output of layer Row::layer
  kFinal,   // the head's input
  kLogits,
};

// A session's rows stand next to each other, in order of position.
struct Row {
  int token = 0;
  int position = 0;
  const LayerStates* states = nullptr;
  const Adapter* adapter = nullptr;
  const float* input = nullptr;  // the first layer's input; null: the token's embedding
  OutputKind want = OutputKind::kNothing;
  int layer = 0;
  float* output = nullptr;
  HiddenStateHook* hook = nullptr;
};

struct Pass {
  const kernels::Kernels& path;
  const Graph& graph;
  const Plan& plan;
  const Weights& weights;
  Workers& workers;
  std::span<const tensor::TaskMemory> memory;  // by worker
  int threads;
  int capacity;  // in rows
  float* buffer;
  std::span<const float> angles;  // [capacity][all ropes' cosines and sines]
  std::vector<const Row*>& rows;  // those that are still wanted
  PhaseTraffic& traffic;          // for the calling thread to add to

  int row_count() const { return static_cast<int>(rows.size()); }

  kernels::Strided<float> value(ValueId id) const {
    return {buffer + plan.offsets[id] * capacity, stride_for(graph.ops[id].width)};
  }
  float* value(ValueId id, int row) const { return value(id).data + row * value(id).stride; }

  const float* angles_of(int row) const;
  // Applies a rope to one head of one row.
  void turn(int rope, int row, const float* head, float* out) const;
  // Calls body(row, worker), on threads if there are enough rows. An even row and the next share a thread.
  void for_each_row(FunctionRef<void(int row, int worker)> body) const;
};

// How many floats of Pass::angles one row takes, and those floats.
std::size_t angles_per_row(const Graph& graph);
void write_angles(const Graph& graph, int position, float* out);
// Where one rope's cosines start among them. Its sines follow.
std::size_t angles_offset(const Graph& graph, int rope);

}  // namespace kinglet::graph
