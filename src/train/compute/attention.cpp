#include "train/compute/attention.h"

#include "graph/plan.h"

namespace kinglet::train {
namespace {

using graph::AttentionShape;
using graph::stride_for;

constexpr int kBlockQueries = 48;
constexpr int kVectorWidth = 16;  // matmuls are far slower in a partial last vector

// One query head over one span. Rows and columns are relative to the span's and the head's start.
class Head {
 public:
  Head(const ComputeContext& compute, const AttentionShape& shape, Span span, int head,
       const Attention::Inputs& inputs, const Pages& scratch)
      : floats_(compute.floats()),
        head_size_(shape.head_size),
        scale_(shape.scale),
        length_(span.count),
        window_(shape.window > 0 ? shape.window : span.count),
        queries_(inputs.queries.from(span.first, head * head_size_)),
        keys_(inputs.keys.from(span.first, head / shape.group() * head_size_)),
        values_(inputs.values.from(span.first, head / shape.group() * head_size_)),
        probs_{scratch.as<float>(), stride_for(length_)},
        score_grads_(probs_.from(kBlockQueries, 0)),
        transposed_keys_(score_grads_.from(kBlockQueries, 0)),
        transposed_values_(transposed_keys_.from(head_size_, 0)) {}

  static std::size_t scratch_floats(int size, int length) {
    return 2 * (kBlockQueries + size) * stride_for(length);
  }

  void forward(Rows out) const {
    transpose(keys_, transposed_keys_);
    for_each_block([&](int first, int count) {
      compute_probs(first, count);
      weighted_sum(probs_, first, count, values_, out);
    });
  }

  void backward(Rows gradient, const Attention::Inputs& out) const {
    transpose(keys_, transposed_keys_);
    transpose(values_, transposed_values_);
    for (int row = 0; row < length_; ++row) {
      std::fill_n(out.keys[row], head_size_, 0.0F);
      std::fill_n(out.values[row], head_size_, 0.0F);
    }
    for_each_block([&](int first, int count) {
      compute_probs(first, count);
      add_transposed(probs_, first, count, gradient, out.values);
      score(gradient, first, count, transposed_values_, score_grads_);
      for (int query = 0; query < count; ++query) {
        floats_.softmax_gradient(probs_[query], scale_, first + query + 1, score_grads_[query]);
        std::fill(score_grads_[query] + first + query + 1, score_grads_[query] + first + count, 0.0F);
      }
      weighted_sum(score_grads_, first, count, keys_, out.queries);
      add_transposed(score_grads_, first, count, queries_, out.keys);
    });
  }

 private:
  void for_each_block(FunctionRef<void(int first, int count)> body) const {
    for (int first = 0; first < length_; first += kBlockQueries)
      body(first, std::min(kBlockQueries, length_ - first));
  }

  void transpose(Rows rows, Rows out) const {
    for (int first = 0; first < length_; first += kVectorWidth) {
      for (int channel = 0; channel < head_size_; ++channel) {
        for (int row = first; row < first + kVectorWidth; ++row)
          out[channel][row] = row < length_ ? rows[row][channel] : 0;
      }
    }
  }

  // Dot products of a block of `rows` with every position that the block's last query attends to.
  void score(Rows rows, int first, int count, Rows transposed, Rows out) const {
    floats_.gemm({rows[first], rows.stride, 1, transposed.in(), out.out(), count, head_size_,
                  kernels::round_up(first + count, kVectorWidth)});
  }

  void compute_probs(int first, int count) const {
    score(queries_, first, count, transposed_keys_, probs_);
    for (int query = 0; query < count; ++query) {
      const int masked = std::max(first + query + 1 - window_, 0);
      std::fill_n(probs_[query], masked, 0.0F);
      floats_.softmax(probs_[query] + masked, scale_, first + query + 1 - masked);
      std::fill(probs_[query] + first + query + 1, probs_[query] + first + count, 0.0F);
    }
  }

  // out = factors * vectors, for the block's queries.
  void weighted_sum(Rows factors, int first, int count, Rows vectors, Rows out) const {
    floats_.gemm({factors.data, factors.stride, 1, vectors.in(), out.from(first, 0).out(), count,
                  first + count, head_size_});
  }

  // out += transpose(factors) * the block's rows.
  void add_transposed(Rows factors, int first, int count, Rows rows, Rows out) const {
    floats_.gemm({factors.data, 1, factors.stride, rows.from(first, 0).in(), out.out(), first + count, count,
                  head_size_, true});
  }

  const kernels::FloatKernels& floats_;
  int head_size_;
  float scale_;
  int length_;
  int window_;
  Rows queries_;
  Rows keys_;
  Rows values_;
  Rows probs_;  // [query of the block][position]
  Rows score_grads_;
  Rows transposed_keys_;  // [channel][position]
  Rows transposed_values_;
};

std::size_t scratch_bytes(const ComputeContext& compute) {
  int size = 0;
  for (const graph::Layer& layer : compute.graph.layers) size = std::max(size, layer.attention.head_size);
  return Head::scratch_floats(size, compute.capacity) * sizeof(float);
}

std::size_t head_grads_bytes(const ComputeContext& compute) {
  std::size_t width = 0;
  for (const graph::Layer& layer : compute.graph.layers)
    width = std::max<std::size_t>(width, layer.attention.heads * layer.attention.head_size);
  return 2 * width * compute.capacity * sizeof(float);
}

}  // namespace

Attention::Attention(const ComputeContext& compute)
    : compute_(compute), head_grads_(head_grads_bytes(compute)) {
  for (int worker = 0; worker < compute.workers.count(); ++worker)
    scratch_.emplace_back(scratch_bytes(compute));
}

std::size_t Attention::bytes(const ComputeContext& compute) {
  return compute.workers.count() * scratch_bytes(compute) + head_grads_bytes(compute);
}

void Attention::forward(const AttentionShape& shape, std::span<const Span> spans, const Inputs& inputs,
                        Rows out) const {
  compute_.for_each(static_cast<int>(spans.size()) * shape.heads, [&](int task, int worker) {
    const Span span = spans[task / shape.heads];
    const int head = task % shape.heads;
    Head(compute_, shape, span, head, inputs, scratch_[worker])
        .forward(out.from(span.first, head * shape.head_size));
  });
}

void Attention::backward(const AttentionShape& shape, std::span<const Span> spans, const Inputs& inputs,
                         Rows gradient, const Inputs& out) const {
  const int size = shape.head_size;
  const int rows = spans.back().first + spans.back().count;
  const auto head_grad = [&](int head, int side) {
    return Rows{head_grads_.as<float>(), static_cast<std::size_t>(size)}.from((2 * head + side) * rows, 0);
  };
  compute_.for_each(static_cast<int>(spans.size()) * shape.heads, [&](int task, int worker) {
    const Span span = spans[task / shape.heads];
    const int head = task % shape.heads;
    Head(compute_, shape, span, head, inputs, scratch_[worker])
        .backward(gradient.from(span.first, head * size),
                  {out.queries.from(span.first, head * size), head_grad(head, 0).from(span.first, 0),
                   head_grad(head, 1).from(span.first, 0)});
  });
  compute_.for_each_row(rows, [&](int row, int) {
    for (int head = 0; head < shape.heads; ++head) {
      for (const int side : {0, 1}) {
        float* const total = (side == 0 ? out.keys : out.values)[row] + head / shape.group() * size;
        if (head % shape.group() == 0) std::fill_n(total, size, 0.0F);
        compute_.floats().add(total, head_grad(head, side)[row], size, total);
      }
    }
  });
}

}  // namespace kinglet::train
