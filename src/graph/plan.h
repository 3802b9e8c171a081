// The planner: fuses a graph's ops into steps, and assigns each remaining value an offset in one activation
// buffer. A Llama layer becomes five steps: QKV, attention, output, gate and up, down.
#pragma once

#include <cstddef>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace kinglet::graph {

// Linear ops that share an input, fused with the norm before them and an epilogue. Its ids name ops.
struct LinearStep {
  enum class Epilogue : std::uint8_t {
    kStore,  // each linear's own output
    kAdd,    // output = residual + the one linear
    kGate,   // output = activation(the first linear) * the second
  };

  ValueId input = kNone;
  ValueId norm = kNone;  // an RMSNorm, applied to `input` first
  std::vector<ValueId> linears;
  Epilogue epilogue = Epilogue::kStore;
  OpKind activation = OpKind::kSilu;
  ValueId residual = kNone;
  ValueId output = kNone;
};

struct AttentionStep {
  ValueId queries = kNone;
  ValueId keys = kNone;
  ValueId values = kNone;
  int rope = kNone;  // applied to queries and keys first
  int layer = 0;
  ValueId output = kNone;
};

struct ConvolutionStep {
  ValueId op = kNone;
  int layer = 0;
};

// Any other operation, row by row.
struct RowwiseStep {
  ValueId op = kNone;
};

struct Step {
  std::variant<LinearStep, AttentionStep, ConvolutionStep, RowwiseStep> work;
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  std::vector<ValueId> live;  // what later steps still read
};

struct Plan {
  // The embedding is step 0 and the head is the last. Layer i is [layer_starts[i], layer_starts[i + 1]).
  std::vector<Step> steps;
  std::vector<int> layer_starts;
  // By ValueId. A stored value starts at `offset * capacity` floats, as [rows][stride].
  std::vector<std::size_t> offsets;
  std::size_t floats_per_row = 0;
};

// Without fusion every operation is a step of its own, and every value can be observed.
Plan make_plan(const Graph& graph, bool fuse);

// Padded because an embedding is read with its padded columns. The extra cache line keeps rows in different
// CPU cache sets.
constexpr std::size_t stride_for(int width) { return (static_cast<std::size_t>(width) + 63) / 64 * 64 + 16; }

}  // namespace kinglet::graph
