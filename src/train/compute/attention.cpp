#include "train/compute/attention.h"

#include "graph/plan.h"

namespace kinglet::train {
namespace {

using graph::AttentionShape;
using graph::stride_for;

constexpr int kBlockQueries = 48;
constexpr int kWholeVectors = 16;  // matmuls are far slower in a partial last vector

// One query head over one span. Rows and columns are relative to the span's and the head's start.
class Head {
 public:
  Head(const ComputeContext& compute, const AttentionShape& shape, Span span, int head,
       const Attention::Inputs& inputs, const Pages& scratch)
      : floats_(compute.floats()),
        size_(shape.head_size),
        scale_(shape.scale),
        length_(span.count),
        window_(shape.window > 0 ? shape.window : span.count),
        queries_(inputs.queries.from(span.first, head * size_)),
        keys_(inputs.keys.from(span.first, head / shape.group() * size_)),
        values_(inputs.values.from(span.first, head / shape.group() * size_)),
        weights_{scratch.as<float>(), stride_for(length_)},
        slopes_(weights_.from(kBlockQueries, 0)),
        turned_keys_(slopes_.from(kBlockQueries, 0)),
        turned_values_(turned_keys_.from(size_, 0)) {}

  static std::size_t scratch_floats(int size, int length) {
    return 2 * (kBlockQueries + size) * stride_for(length);
  }

  void forward(Rows out) const {
    transpose(keys_, turned_keys_);
    for_each_block([&](int first, int count) {
      weigh(first, count);
      mix(weights_, first, count, values_, out);
    });
  }

  void backward(Rows gradient, const Attention::Inputs& out) const {
    transpose(keys_, turned_keys_);
    transpose(values_, turned_values_);
    for (int row = 0; row < length_; ++row) {
      std::fill_n(out.keys[row], size_, 0.0F);
      std::fill_n(out.values[row], size_, 0.0F);
    }
    for_each_block([&](int first, int count) {
      weigh(first, count);
      spread(weights_, first, count, gradient, out.values);
      score(gradient, first, count, turned_values_, slopes_);
      for (int query = 0; query < count; ++query) {
        floats_.softmax_gradient(weights_[query], scale_, first + query + 1, slopes_[query]);
        std::fill(slopes_[query] + first + query + 1, slopes_[query] + first + count, 0.0F);
      }
      mix(slopes_, first, count, keys_, out.queries);
      spread(slopes_, first, count, queries_, out.keys);
    });
  }

 private:
  void for_each_block(FunctionRef<void(int first, int count)> body) const {
    for (int first = 0; first < length_; first += kBlockQueries)
      body(first, std::min(kBlockQueries, length_ - first));
  }

  void transpose(Rows rows, Rows out) const {
    for (int first = 0; first < length_; first += kWholeVectors) {
      for (int channel = 0; channel < size_; ++channel) {
        for (int row = first; row < first + kWholeVectors; ++row)
          out[channel][row] = row < length_ ? rows[row][channel] : 0;
      }
    }
  }

  // Dot products of a block of `rows` with every position that the block's last query attends to.
  void score(Rows rows, int first, int count, Rows turned, Rows out) const {
    floats_.product({rows[first], rows.stride, 1, turned.in(), out.out(), count, size_,
                     kernels::round_up(first + count, kWholeVectors)});
  }

  void weigh(int first, int count) const {
    score(queries_, first, count, turned_keys_, weights_);
    for (int query = 0; query < count; ++query) {
      const int hidden = std::max(first + query + 1 - window_, 0);
      std::fill_n(weights_[query], hidden, 0.0F);
      floats_.softmax(weights_[query] + hidden, scale_, first + query + 1 - hidden);
      std::fill(weights_[query] + first + query + 1, weights_[query] + first + count, 0.0F);
    }
  }

  // out = factors * vectors, for the block's queries.
  void mix(Rows factors, int first, int count, Rows slots, Rows out) const {
    floats_.product(
        {factors.data, factors.stride, 1, slots.in(), out.from(first, 0).out(), count, first + count, size_});
  }

  // out += transpose(factors) * the block's rows.
  void spread(Rows factors, int first, int count, Rows rows, Rows out) const {
    floats_.product({factors.data, 1, factors.stride, rows.from(first, 0).in(), out.out(), first + count,
                     count, size_, true});
  }

  const kernels::FloatKernels& floats_;
  int size_;
  float scale_;
  int length_;
  int window_;
  Rows queries_;
  Rows keys_;
  Rows values_;
  Rows weights_;  // [query of the block][position]
  Rows slopes_;
  Rows turned_keys_;  // [channel][position]
  Rows turned_values_;
};

std::size_t scratch_bytes(const ComputeContext& compute) {
  int size = 0;
  for (const graph::Layer& layer : compute.graph.layers) size = std::max(size, layer.attention.head_size);
  return Head::scratch_floats(size, compute.capacity) * sizeof(float);
}

std::size_t shares_bytes(const ComputeContext& compute) {
  std::size_t width = 0;
  for (const graph::Layer& layer : compute.graph.layers)
    width = std::max<std::size_t>(width, layer.attention.heads * layer.attention.head_size);
  return 2 * width * compute.capacity * sizeof(float);
}

}  // namespace

Attention::Attention(const ComputeContext& compute) : compute_(compute), shares_(shares_bytes(compute)) {
  for (int worker = 0; worker < compute.workers.count(); ++worker)
    scratch_.emplace_back(scratch_bytes(compute));
}

std::size_t Attention::bytes(const ComputeContext& compute) {
  return compute.workers.count() * scratch_bytes(compute) + shares_bytes(compute);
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
  const auto share = [&](int head, int side) {
    return Rows{shares_.as<float>(), static_cast<std::size_t>(size)}.from((2 * head + side) * rows, 0);
  };
  compute_.for_each(static_cast<int>(spans.size()) * shape.heads, [&](int task, int worker) {
    const Span span = spans[task / shape.heads];
    const int head = task % shape.heads;
    Head(compute_, shape, span, head, inputs, scratch_[worker])
        .backward(gradient.from(span.first, head * size),
                  {out.queries.from(span.first, head * size), share(head, 0).from(span.first, 0),
                   share(head, 1).from(span.first, 0)});
  });
  compute_.for_each_row(rows, [&](int row, int) {
    for (int head = 0; head < shape.heads; ++head) {
      for (const int side : {0, 1}) {
        float* const total = (side == 0 ? out.keys : out.values)[row] + head / shape.group() * size;
        if (head % shape.group() == 0) std::fill_n(total, size, 0.0F);
        compute_.floats().add(total, share(head, side)[row], size, total);
      }
    }
  });
}

}  // namespace kinglet::train
