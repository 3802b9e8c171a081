#include "pack/careful/evidence.h"

#include "pack/profiles.h"

namespace kinglet::packing {
namespace {

using train::Rows;
using train::View;

constexpr int kMostChunkTokens = 2048;
constexpr int kFewestChunks = 4;  // they go to the two halves in turn
constexpr int kTriangleRows = 192;

float share_of(const Front& front, int token) { return front.starts_text(token) ? kFirstTokenShare : 1; }

// Rows for `count` tokens from `first`: how far one value of the rounded model is from the exact one.
void write_gaps(const train::Machine& machine, const Front& exact, const Front& rounded, graph::ValueId id,
                int first, int count, Rows out) {
  const Rows wanted = exact.value(id).from(first, 0);
  const Rows given = rounded.value(id).from(first, 0);
  const int width = machine.graph.ops[id].width;
  machine.for_each_row(count, [&](int row, int) {
    const float share = share_of(exact, first + row);
    for (int i = 0; i < width; ++i) out[row][i] = (wanted[row][i] - given[row][i]) * share;
  });
}

// The value that this operation's output is added to, whose gap it can then close too. Or kNone.
graph::ValueId stream_of(const graph::Graph& graph, const graph::Op& op, const Front& front) {
  const graph::Op& next = graph.ops[op.output + 1];
  if (next.kind != graph::OpKind::kAdd || std::ranges::count(next.inputs, op.output) == 0)
    return graph::kNone;
  const graph::ValueId other = next.inputs[next.inputs[0] == op.output ? 1 : 0];
  return front.value(other).data != nullptr ? other : graph::kNone;
}

}  // namespace

Evidence gather_evidence(const train::Machine& guide, const Front& exact, const Front& rounded,
                         std::span<const graph::Op> ops, std::span<const float> multiplier,
                         FunctionRef<void()> between) {
  const graph::ValueId input = ops.front().inputs[0];
  const int columns = guide.graph.ops[input].width;
  const auto size = static_cast<int>(multiplier.size());
  const int chunk = std::clamp(rounded.tokens() / kFewestChunks, 1, kMostChunkTokens);
  const bool has_gaps = &exact != &rounded;

  Evidence evidence;
  evidence.products = evidence.tables.make(size, size);
  evidence.shortfalls.resize(ops.size());
  for (std::size_t index = 0; has_gaps && index < ops.size(); ++index) {
    for (Rows& half : evidence.shortfalls[index]) half = evidence.tables.make(ops[index].width, size);
  }

  train::Algebra algebra(guide, std::max(size, chunk));
  train::Tables tables;
  const Rows inputs = tables.make(chunk, size);
  const Rows lacking =
      has_gaps ? tables.make(chunk, std::ranges::max(ops, {}, &graph::Op::width).width) : Rows();
  train::Packed channels;
  for (int first = 0; first < rounded.tokens(); first += chunk) {
    const int count = std::min(chunk, rounded.tokens() - first);
    const Rows given = rounded.value(input).from(first, 0);
    guide.for_each_row(count, [&](int row, int) {
      tensor::transform(guide.path, std::span(given[row], columns), multiplier, inputs[row]);
      if (!rounded.starts_text(first + row)) return;
      for (float& value : std::span(inputs[row], size)) value *= kFirstTokenShare;
    });
    algebra.pack(View{inputs, count, size}.transposed(), channels);
    for (int top = 0; top < size; top += kTriangleRows) {
      const int rows = std::min(kTriangleRows, size - top);
      algebra.multiply(
          View{inputs.from(0, top), count, rows}.transposed(),
          {channels.matrix().part(0, top + rows), nullptr, evidence.products.from(top, 0), true});
    }

    if (has_gaps) write_gaps(guide, exact, rounded, input, first, count, inputs);
    for (std::size_t index = 0; has_gaps && index < ops.size(); ++index) {
      const graph::Op& op = ops[index];
      const graph::ValueId stream = stream_of(guide.graph, op, exact);
      if (stream != graph::kNone) write_gaps(guide, exact, rounded, stream, first, count, lacking);
      algebra.multiply({inputs, count, columns},
                       {guide.weights[op.weight].matrix, nullptr, lacking, stream != graph::kNone});
      algebra.multiply(View{lacking, count, op.width}.transposed(),
                       {channels.matrix(), nullptr, evidence.shortfalls[index][first / chunk % 2], true});
    }
    between();
  }
  return evidence;
}

}  // namespace kinglet::packing
