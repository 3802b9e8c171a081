#include "train/tasks/draft/draft_network.h"

namespace kinglet::train {
namespace {

using speculative::kHeadSize;
using speculative::kNormEpsilon;

void apply_dropout(float* x, int count, float rate, std::uint64_t seed) {
  if (rate == 0) return;
  const auto threshold = static_cast<std::uint64_t>(rate * 256);
  const float gain = 256 / static_cast<float>(256 - threshold);
  for (int i = 0; i < count; ++i) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    x[i] *= gain * static_cast<float>(seed >> 56 >= threshold);
  }
}

// Sublayers alternate: attention has the first two of a block's matrices, and the MLP the other two.
int first_part(std::size_t sublayer) { return speculative::kQuery + 2 * static_cast<int>(sublayer); }

}  // namespace

DraftNetwork::DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
                           const ReplyDataset& replies, int capacity)
    : gemm_(gemm),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      capacity_(capacity),
      taps_{arena_.make(capacity, shape.taps() * shape.hidden), {}},
      memory_(make_activation(shape.width)),
      memory_normed_(make_activation(shape.width)),
      slots_(make_activation(shape.slot())),
      token_{arena_.make(capacity, shape.hidden), {}},
      outputs_(make_activation(shape.outputs())),
      scratch_(
          arena_.make(2 * gemm.compute().workers.count(), std::max({capacity + 1, shape.mlp, shape.width}))) {
  for (int block = 0; block < shape.blocks; ++block) {
    sublayers_.push_back({make_activation(shape.width), make_activation(shape.width),
                          make_activation(shape.attention()), make_activation(shape.attention())});
    sublayers_.push_back({make_activation(shape.width), make_activation(shape.width),
                          make_activation(2 * shape.mlp), make_activation(shape.mlp)});
  }
  sublayers_.push_back({make_activation(shape.width), make_activation(shape.width), {}, {}});
  linears_.push_back({taps_, memory_});
  linears_.push_back({memory_normed_, slots_});
  linears_.push_back({token_, sublayers_.front().stream});
  linears_.push_back({sublayers_.back().normed, outputs_});
  for (std::size_t index = 0; index + 1 < sublayers_.size(); ++index) {
    linears_.push_back({sublayers_[index].normed, sublayers_[index].projected});
    linears_.push_back({sublayers_[index].inner, sublayers_[index + 1].stream});
  }
}

Activation DraftNetwork::make_activation(int width) {
  return {arena_.make(capacity_, width), arena_.make(capacity_, width)};
}

template <class Body>
void DraftNetwork::for_each(Span rows, const Body& body) const {
  gemm_.compute().for_each_row(rows.count, [&](int row, int worker) { body(rows.first + row, worker); });
}

void DraftNetwork::set_weights(Parameters& weights) {
  for (int part = 0; part < weights.matrices(); ++part) {
    Linear& linear = linears_[part];
    gemm_.pack(weights.matrix(part), linear.forward);
    if (linear.in.grad.data != nullptr) gemm_.pack(weights.matrix(part).transposed(), linear.backward);
  }
  bias_.assign(weights.bias().begin(), weights.bias().end());
}

void DraftNetwork::linear_forward(int part, Span rows, const float* bias) {
  const Linear& linear = linears_[part];
  gemm_.multiply({linear.in.value.from(rows.first, 0), rows.count, linear.forward.matrix().columns},
                 linear.forward, linear.out.value.from(rows.first, 0), bias);
}

void DraftNetwork::linear_backward(int part, Span rows) {
  const Linear& linear = linears_[part];
  gemm_.multiply({linear.out.grad.from(rows.first, 0), rows.count, linear.backward.matrix().columns},
                 linear.backward, linear.in.grad.from(rows.first, 0));
}

void DraftNetwork::normalize(const Activation& in, const Activation& out, Span rows) {
  for_each(rows, [&](int row, int) {
    gemm_.floats().rms_norm(in.value[row], gemm_.ones(), kNormEpsilon, shape_.width, out.value[row]);
  });
}

// `residual_grad`, unless empty, is the gradient that reaches `in` through the skip connection.
void DraftNetwork::normalize_backward(const Activation& in, const Activation& out, Span rows,
                                      Rows residual_grad) {
  const kernels::FloatKernels& floats = gemm_.floats();
  for_each(rows, [&](int row, int) {
    floats.rms_norm_gradient(in.value[row], gemm_.ones(), out.grad[row], kNormEpsilon, shape_.width,
                             in.grad[row]);
    if (residual_grad.data != nullptr)
      floats.add(in.grad[row], residual_grad[row], shape_.width, in.grad[row]);
  });
}

speculative::Slots DraftNetwork::slots_for(const DraftBatch& batch,
                                           const DraftBatch::DraftToken& draft) const {
  return {slots_.value[batch.starts[draft.exchange]], slots_.value.stride, draft.slots()};
}

// The state that a draft token starts from, as row 0: the target's at step 0, and otherwise its parent's.
Activation DraftNetwork::previous_state(const DraftBatch& batch, const DraftBatch::DraftToken& draft) const {
  const Activation& source = draft.step == 0 ? memory_normed_ : sublayers_.back().normed;
  const int row = draft.step == 0 ? batch.starts[draft.exchange] + draft.position - 1 : draft.parent;
  return {source.value.from(row, 0), source.grad.from(row, 0)};
}

void DraftNetwork::read_inputs(const DraftBatch& batch, float dropout, std::uint64_t seed) {
  const auto read = [&](const RecordedReply& exchange, int token, int input, int row, float* out) {
    replies_.read_state(exchange, token, input < shape_.taps() ? shape_.depths[input] : shape_.shared_layers,
                        out);
    statistics_.standardizer(input).apply(gemm_.compute().path, shape_.hidden, out);
    apply_dropout(out, shape_.hidden, dropout, (seed + row * 16 + input) * 0x9E3779B97F4A7C15U);
  };
  for_each({0, batch.tokens()}, [&](int row, int) {
    const auto exchange = std::ranges::upper_bound(batch.starts, row) - batch.starts.begin() - 1;
    for (int tap = 0; tap < shape_.taps(); ++tap)
      read(batch.exchanges[exchange], row - batch.starts[exchange], tap, row,
           taps_.value[row] + tap * shape_.hidden);
  });
  for_each({0, batch.size()}, [&](int row, int) {
    const DraftBatch::DraftToken& draft = batch.drafts[row];
    read(batch.exchanges[draft.exchange], draft.position, shape_.taps(), row, token_.value[row]);
  });
}

void DraftNetwork::forward(const DraftBatch& batch, float dropout, std::uint64_t seed) {
  read_inputs(batch, dropout, seed);
  const Span tokens = {0, batch.tokens()};
  linear_forward(speculative::kMemory, tokens);
  normalize(memory_, memory_normed_, tokens);
  linear_forward(speculative::kSlot, tokens);
  linear_forward(speculative::kToken, {0, batch.size()});
  for (const Span step : batch.steps) forward_step(batch, step);
  linear_forward(speculative::kOutput, {0, batch.size()}, bias_.data());
}

void DraftNetwork::forward_step(const DraftBatch& batch, Span rows) {
  const kernels::FloatKernels& floats = gemm_.floats();
  for_each(rows, [&](int row, int) {
    float* const stream = sublayers_.front().stream.value[row];
    floats.add(stream, previous_state(batch, batch.drafts[row]).value[0], shape_.width, stream);
  });
  for (std::size_t index = 0; index + 1 < sublayers_.size(); ++index) {
    const Sublayer& sublayer = sublayers_[index];
    normalize(sublayer.stream, sublayer.normed, rows);
    linear_forward(first_part(index), rows);
    for_each(rows, [&](int row, int worker) {
      const float* const projected = sublayer.projected.value[row];
      if (index % 2 == 1)
        return floats.silu_times(projected, projected + shape_.mlp, shape_.mlp, sublayer.inner.value[row]);
      speculative::attend(floats, shape_, slots_for(batch, batch.drafts[row]), projected,
                          scratch_[2 * worker], sublayer.inner.value[row]);
    });
    linear_forward(first_part(index) + 1, rows);
    const Rows next = sublayers_[index + 1].stream.value;
    for_each(rows, [&](int row, int) {
      floats.add(next[row], sublayer.stream.value[row], shape_.width, next[row]);
    });
  }
  normalize(sublayers_.back().stream, sublayers_.back().normed, rows);
}

void DraftNetwork::attention_backward(const DraftBatch& batch, const Sublayer& sublayer, int draft,
                                      int worker) const {
  const kernels::FloatKernels& floats = gemm_.floats();
  const speculative::Slots slots = slots_for(batch, batch.drafts[draft]);
  const Rows slot_gradients = slots_.grad.from(batch.starts[batch.drafts[draft].exchange], 0);
  float* const weights = scratch_[2 * worker];
  float* const grads = scratch_[2 * worker + 1];
  // Adds factors[slot] * x to each slot's gradient, at `column`.
  const auto add_outer = [&](const float* factors, const float* x, int column) {
    floats.gemm(
        {factors, 1, 0, {x, 0}, slot_gradients.from(0, column).out(), slots.count, 1, kHeadSize, true});
  };
  std::fill_n(sublayer.projected.grad[draft], shape_.attention(), 0.0F);
  for (int head = 0; head < shape_.heads; ++head) {
    const int keys = head * kHeadSize;
    const int values = shape_.attention() + keys;
    speculative::attention_weights(floats, slots, head, sublayer.projected.value[draft], weights);
    add_outer(weights, sublayer.inner.grad[draft] + keys, values);
    floats.dots(sublayer.inner.grad[draft] + keys, slots.from(values), kHeadSize, grads);
    grads[slots.count] = 0;
    floats.softmax_gradient(weights, speculative::kScoreScale, slots.count + 1, grads);
    add_outer(grads, sublayer.projected.value[draft] + keys, keys);
    floats.add_weighted(grads, slots.from(keys), kHeadSize, sublayer.projected.grad[draft] + keys);
  }
}

void DraftNetwork::backward_step(const DraftBatch& batch, Span rows) {
  const kernels::FloatKernels& floats = gemm_.floats();
  normalize_backward(sublayers_.back().stream, sublayers_.back().normed, rows, {});
  for (std::size_t index = sublayers_.size() - 1; index-- > 0;) {
    const Sublayer& sublayer = sublayers_[index];
    linear_backward(first_part(index) + 1, rows);
    if (index % 2 == 0) {
      batch.for_each_by_exchange(gemm_.compute(), rows, [&](int row, int worker) {
        attention_backward(batch, sublayer, row, worker);
      });
    } else {
      for_each(rows, [&](int row, int worker) {
        const float* const gate = sublayer.projected.value[row];
        float* const grad = sublayer.projected.grad[row];
        float* const partial = scratch_[2 * worker];
        floats.silu_times(gate, sublayer.inner.grad[row], shape_.mlp, grad + shape_.mlp);
        floats.multiply(sublayer.inner.grad[row], gate + shape_.mlp, shape_.mlp, partial);
        floats.silu_gradient(gate, partial, shape_.mlp, grad);
      });
    }
    linear_backward(first_part(index), rows);
    normalize_backward(sublayer.stream, sublayer.normed, rows, sublayers_[index + 1].stream.grad);
  }
}

void DraftNetwork::backward(const DraftBatch& batch, Parameters& gradient) {
  const kernels::FloatKernels& floats = gemm_.floats();
  const auto backward_to_states = [&](Span rows) {  // no two rows of a step share a state
    for_each(rows, [&](int row, int) {
      float* const grad = previous_state(batch, batch.drafts[row]).grad[0];
      floats.add(grad, sublayers_.front().stream.grad[row], shape_.width, grad);
    });
  };
  const Span tokens = {0, batch.tokens()};
  linear_backward(speculative::kOutput, {0, batch.size()});
  for (int step = kMaxChainLength - 1; step >= 0; --step) {
    backward_step(batch, batch.steps[step]);
    if (step == 0) linear_backward(speculative::kSlot, tokens);
    backward_to_states(batch.steps[step]);
  }
  normalize_backward(memory_, memory_normed_, tokens, {});

  for (int part = 0; part < gradient.matrices(); ++part) {
    const MatrixView out = gradient.matrix(part);
    const int rows =
        part == speculative::kMemory || part == speculative::kSlot ? batch.tokens() : batch.size();
    gemm_.multiply(MatrixView{linears_[part].out.grad, rows, out.rows}.transposed(),
                   MatrixView{linears_[part].in.value, rows, out.columns}.transposed(), out.data);
  }
  const std::span<float> bias = gradient.bias();
  std::ranges::fill(bias, 0.0F);
  floats.add_weighted(gemm_.ones(), {outputs_.grad.data, false, outputs_.grad.stride, batch.size()},
                      shape_.outputs(), bias.data());
}

}  // namespace kinglet::train
