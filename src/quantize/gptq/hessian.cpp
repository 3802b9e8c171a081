#include "quantize/gptq/hessian.h"

#include <optional>

#include "quantize/calibration/smoothing.h"

namespace kinglet::quantize {
namespace {

using train::Rows;
using train::View;

constexpr int kMaxChunkTokens = 2048;
constexpr int kFewestChunks = 4;  // chunks alternate between the two halves of the text
constexpr int kTriangleRows = 192;

float share_of(const CalibrationActivations& front, int token) {
  return front.starts_text(token) ? kFirstTokenShare : 1;
}

// Writes one graph value's error, exact minus quantized, for `count` tokens starting at `first`.
void write_gaps(const train::ComputeContext& compute, const CalibrationActivations& exact,
                const CalibrationActivations& rounded, graph::ValueId id, int first, int count, Rows out) {
  const Rows wanted = exact.value(id).from(first, 0);
  const Rows given = rounded.value(id).from(first, 0);
  const int width = compute.graph.ops[id].width;
  compute.for_each_row(count, [&](int row, int) {
    const float share = share_of(exact, first + row);
    for (int i = 0; i < width; ++i) out[row][i] = (wanted[row][i] - given[row][i]) * share;
  });
}

// The residual stream that this op's output is added to, whose error the op can then correct too. Or kNone.
graph::ValueId stream_of(const graph::Graph& graph, const graph::Op& op,
                         const CalibrationActivations& front) {
  const graph::Op& next = graph.ops[op.output + 1];
  if (next.kind != graph::OpKind::kAdd || std::ranges::count(next.inputs, op.output) == 0)
    return graph::kNone;
  const graph::ValueId other = next.inputs[next.inputs[0] == op.output ? 1 : 0];
  return front.value(other).data != nullptr ? other : graph::kNone;
}

// Sums the error correlations of the ops on one input. Without a residual, a matrix's output error is the
// matrix times the input's error, so it is applied once to the sum over the text and not to each token.
class ErrorCorrelationSums {
 public:
  ErrorCorrelationSums(const train::ComputeContext& guide, const CalibrationActivations& exact,
                       const CalibrationActivations& rounded, std::span<const graph::Op> ops, int chunk,
                       int size, HessianStats& evidence)
      : guide_(guide),
        exact_(exact),
        rounded_(rounded),
        ops_(ops),
        shortfalls_(evidence.shortfalls),
        input_(ops.front().inputs[0]),
        stream_(stream_of(guide.graph, ops.front(), exact)),
        width_(guide.graph.ops[has_stream() ? stream_ : input_].width),
        size_(size),
        gaps_(tables_.make(chunk, width_)) {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      for (Rows& half : shortfalls_[index]) half = evidence.tables.make(ops[index].width, size);
    }
    sums_ = has_stream() ? shortfalls_.front()
                         : ErrorCorrelation{tables_.make(width_, size), tables_.make(width_, size)};
  }

  // `packed_inputs` are the transformed inputs of the tokens from `first`. `scratch` can hold as many.
  void add(train::Gemm& gemm, const tensor::Matrix& channels, int first, int half, Rows spare) const {
    const int count = channels.columns;
    write_gaps(guide_, exact_, rounded_, has_stream() ? stream_ : input_, first, count, gaps_);
    if (has_stream()) {
      write_gaps(guide_, exact_, rounded_, input_, first, count, spare);
      gemm.multiply({spare, count, matrix(0).columns}, {matrix(0), nullptr, gaps_, true});
    }
    gemm.multiply(View{gaps_, count, width_}.transposed(), {channels, nullptr, sums_[half], true});
  }

  void finish(train::Gemm& gemm) const {
    if (has_stream()) return;
    for (std::size_t index = 0; index < ops_.size(); ++index) {
      for (std::size_t half = 0; half < sums_.size(); ++half)
        apply(gemm, matrix(index), sums_[half], shortfalls_[index][half]);
    }
  }

 private:
  bool has_stream() const { return stream_ != graph::kNone; }  // then there is only one op
  const tensor::Matrix& matrix(std::size_t index) const { return guide_.weights[ops_[index].weight].matrix; }

  // out = weights times sums
  void apply(train::Gemm& gemm, const tensor::Matrix& weights, Rows sums, Rows out) const {
    train::RowArena tables;
    const Rows transposed = tables.make(size_, weights.rows);
    gemm.multiply(View{sums, width_, size_}.transposed(), {weights, nullptr, transposed});
    guide_.for_each_part(weights.rows, kernels::kPanelRows, [&](int first, int count, int) {
      for (int column = 0; column < size_; ++column) {
        for (int row = first; row < first + count; ++row) out[row][column] = transposed[column][row];
      }
    });
  }

  const train::ComputeContext& guide_;
  const CalibrationActivations& exact_;
  const CalibrationActivations& rounded_;
  std::span<const graph::Op> ops_;
  std::span<ErrorCorrelation> shortfalls_;
  graph::ValueId input_;
  graph::ValueId stream_;
  int width_;  // of a row of errors_
  int size_;   // of a transformed input
  train::RowArena tables_;
  Rows gaps_;
  ErrorCorrelation sums_;
};

}  // namespace

HessianStats gather_hessian(const train::ComputeContext& guide, const CalibrationActivations& exact,
                            const CalibrationActivations& rounded, std::span<const graph::Op> ops,
                            std::span<const float> multiplier, FunctionRef<void()> between) {
  const graph::ValueId input = ops.front().inputs[0];
  const int columns = guide.graph.ops[input].width;
  const auto size = static_cast<int>(multiplier.size());
  const int chunk = std::clamp(rounded.tokens() / kFewestChunks, 1, kMaxChunkTokens);

  HessianStats evidence;
  evidence.products = evidence.tables.make(size, size);
  evidence.shortfalls.resize(ops.size());
  std::optional<ErrorCorrelationSums> shortfalls;
  if (&exact != &rounded) shortfalls.emplace(guide, exact, rounded, ops, chunk, size, evidence);

  train::Gemm gemm(guide, std::max(size, chunk));
  train::RowArena tables;
  const Rows inputs = tables.make(chunk, size);
  train::Packed channels;
  for (int first = 0; first < rounded.tokens(); first += chunk) {
    const int count = std::min(chunk, rounded.tokens() - first);
    const Rows given = rounded.value(input).from(first, 0);
    guide.for_each_row(count, [&](int row, int) {
      tensor::transform(guide.path, std::span(given[row], columns), multiplier, inputs[row]);
      if (!rounded.starts_text(first + row)) return;
      for (float& value : std::span(inputs[row], size)) value *= kFirstTokenShare;
    });
    gemm.pack(View{inputs, count, size}.transposed(), channels);
    for (int top = 0; top < size; top += kTriangleRows) {
      const int rows = std::min(kTriangleRows, size - top);
      gemm.multiply(View{inputs.from(0, top), count, rows}.transposed(),
                    {channels.matrix().part(0, top + rows), nullptr, evidence.products.from(top, 0), true});
    }
    if (shortfalls) shortfalls->add(gemm, channels.matrix(), first, first / chunk % 2, inputs);
    between();
  }
  if (shortfalls) shortfalls->finish(gemm);
  return evidence;
}

}  // namespace kinglet::quantize
