#include "train/tasks/draft/draft_network.h"

namespace kinglet::train {
namespace {

using speculative::kHeadSize;
using speculative::kNormEpsilon;

void drop_channels(float* x, int count, float share, std::uint64_t seed) {
  if (share == 0) return;
  const auto bar = static_cast<std::uint64_t>(share * 256);
  const float gain = 256 / static_cast<float>(256 - bar);
  for (int i = 0; i < count; ++i) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    x[i] *= gain * static_cast<float>(seed >> 56 >= bar);
  }
}

// Sublayers alternate: attention has the first two of a block's matrices, and the MLP the other two.
int first_part(std::size_t branch) { return speculative::kQuery + 2 * static_cast<int>(branch); }

}  // namespace

DraftNetwork::DraftNetwork(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
                           const ReplyDataset& replies, int capacity)
    : gemm_(gemm),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      capacity_(capacity),
      taps_{tables_.make(capacity, shape.taps() * shape.hidden), {}},
      memory_(make_flow(shape.width)),
      recalled_(make_flow(shape.width)),
      slots_(make_flow(shape.slot())),
      token_{tables_.make(capacity, shape.hidden), {}},
      outputs_(make_flow(shape.outputs())),
      scratch_(tables_.make(2 * gemm.compute().workers.count(),
                            std::max({capacity + 1, shape.mlp, shape.width}))) {
  for (int block = 0; block < shape.blocks; ++block) {
    branches_.push_back({make_flow(shape.width), make_flow(shape.width), make_flow(shape.attention()),
                         make_flow(shape.attention())});
    branches_.push_back(
        {make_flow(shape.width), make_flow(shape.width), make_flow(2 * shape.mlp), make_flow(shape.mlp)});
  }
  branches_.push_back({make_flow(shape.width), make_flow(shape.width), {}, {}});
  linears_.push_back({taps_, memory_});
  linears_.push_back({recalled_, slots_});
  linears_.push_back({token_, branches_.front().stream});
  linears_.push_back({branches_.back().normed, outputs_});
  for (std::size_t index = 0; index + 1 < branches_.size(); ++index) {
    linears_.push_back({branches_[index].normed, branches_[index].wide});
    linears_.push_back({branches_[index].mixed, branches_[index + 1].stream});
  }
}

Activation DraftNetwork::make_flow(int width) {
  return {tables_.make(capacity_, width), tables_.make(capacity_, width)};
}

template <class Body>
void DraftNetwork::for_each(Span rows, const Body& body) const {
  gemm_.compute().for_each_row(rows.count, [&](int row, int worker) { body(rows.first + row, worker); });
}

void DraftNetwork::set_weights(Parameters& weights) {
  for (int part = 0; part < weights.matrices(); ++part) {
    Linear& linear = linears_[part];
    gemm_.pack(weights.matrix(part), linear.forward);
    if (linear.in.slope.data != nullptr) gemm_.pack(weights.matrix(part).transposed(), linear.backward);
  }
  bias_.assign(weights.bias().begin(), weights.bias().end());
}

void DraftNetwork::apply(int part, Span rows, const float* bias) {
  const Linear& linear = linears_[part];
  gemm_.multiply({linear.in.value.from(rows.first, 0), rows.count, linear.forward.matrix().columns},
                 linear.forward, linear.out.value.from(rows.first, 0), bias);
}

void DraftNetwork::backward_through(int part, Span rows) {
  const Linear& linear = linears_[part];
  gemm_.multiply({linear.out.slope.from(rows.first, 0), rows.count, linear.backward.matrix().columns},
                 linear.backward, linear.in.slope.from(rows.first, 0));
}

void DraftNetwork::normalise(const Activation& in, const Activation& out, Span rows) {
  for_each(rows, [&](int row, int) {
    gemm_.floats().rms_norm(in.value[row], gemm_.ones(), kNormEpsilon, shape_.width, out.value[row]);
  });
}

// `residual_grad`, unless empty, is the gradient that reaches `in` through the skip connection.
void DraftNetwork::normalise_back(const Activation& in, const Activation& out, Span rows, Rows beside) {
  const kernels::FloatKernels& floats = gemm_.floats();
  for_each(rows, [&](int row, int) {
    floats.rms_norm_gradient(in.value[row], gemm_.ones(), out.slope[row], kNormEpsilon, shape_.width,
                             in.slope[row]);
    if (beside.data != nullptr) floats.add(in.slope[row], beside[row], shape_.width, in.slope[row]);
  });
}

speculative::Slots DraftNetwork::slots_for(const DraftBatch& lesson, const DraftBatch::Guess& guess) const {
  return {slots_.value[lesson.starts[guess.exchange]], slots_.value.stride, guess.slots()};
}

// The state that a draft token starts from, as row 0: the target's at step 0, and otherwise its parent's.
Activation DraftNetwork::state_of(const DraftBatch& lesson, const DraftBatch::Guess& guess) const {
  const Activation& flow = guess.link == 0 ? recalled_ : branches_.back().normed;
  const int row = guess.link == 0 ? lesson.starts[guess.exchange] + guess.position - 1 : guess.parent;
  return {flow.value.from(row, 0), flow.slope.from(row, 0)};
}

void DraftNetwork::read_inputs(const DraftBatch& lesson, float dropout, std::uint64_t seed) {
  const auto read = [&](const RecordedReply& exchange, int token, int input, int row, float* out) {
    replies_.read_state(exchange, token, input < shape_.taps() ? shape_.depths[input] : shape_.shared_layers,
                        out);
    statistics_.standard(input).apply(gemm_.compute().path, shape_.hidden, out);
    drop_channels(out, shape_.hidden, dropout, (seed + row * 16 + input) * 0x9E3779B97F4A7C15U);
  };
  for_each({0, lesson.tokens()}, [&](int row, int) {
    const auto exchange = std::ranges::upper_bound(lesson.starts, row) - lesson.starts.begin() - 1;
    for (int tap = 0; tap < shape_.taps(); ++tap)
      read(lesson.exchanges[exchange], row - lesson.starts[exchange], tap, row,
           taps_.value[row] + tap * shape_.hidden);
  });
  for_each({0, lesson.size()}, [&](int row, int) {
    const DraftBatch::Guess& guess = lesson.guesses[row];
    read(lesson.exchanges[guess.exchange], guess.position, shape_.taps(), row, token_.value[row]);
  });
}

void DraftNetwork::forward(const DraftBatch& lesson, float dropout, std::uint64_t seed) {
  read_inputs(lesson, dropout, seed);
  const Span tokens = {0, lesson.tokens()};
  apply(speculative::kMemory, tokens);
  normalise(memory_, recalled_, tokens);
  apply(speculative::kSlot, tokens);
  apply(speculative::kToken, {0, lesson.size()});
  for (const Span link : lesson.links) forward_link(lesson, link);
  apply(speculative::kOutput, {0, lesson.size()}, bias_.data());
}

void DraftNetwork::forward_link(const DraftBatch& lesson, Span rows) {
  const kernels::FloatKernels& floats = gemm_.floats();
  for_each(rows, [&](int row, int) {
    float* const stream = branches_.front().stream.value[row];
    floats.add(stream, state_of(lesson, lesson.guesses[row]).value[0], shape_.width, stream);
  });
  for (std::size_t index = 0; index + 1 < branches_.size(); ++index) {
    const Branch& branch = branches_[index];
    normalise(branch.stream, branch.normed, rows);
    apply(first_part(index), rows);
    for_each(rows, [&](int row, int worker) {
      const float* const wide = branch.wide.value[row];
      if (index % 2 == 1)
        return floats.silu_times(wide, wide + shape_.mlp, shape_.mlp, branch.mixed.value[row]);
      speculative::attend(floats, shape_, slots_for(lesson, lesson.guesses[row]), wide, scratch_[2 * worker],
                          branch.mixed.value[row]);
    });
    apply(first_part(index) + 1, rows);
    const Rows next = branches_[index + 1].stream.value;
    for_each(rows,
             [&](int row, int) { floats.add(next[row], branch.stream.value[row], shape_.width, next[row]); });
  }
  normalise(branches_.back().stream, branches_.back().normed, rows);
}

void DraftNetwork::attend_back(const DraftBatch& lesson, const Branch& branch, int guess, int worker) const {
  const kernels::FloatKernels& floats = gemm_.floats();
  const speculative::Slots slots = slots_for(lesson, lesson.guesses[guess]);
  const Rows slot_gradients = slots_.slope.from(lesson.starts[lesson.guesses[guess].exchange], 0);
  float* const weights = scratch_[2 * worker];
  float* const slopes = scratch_[2 * worker + 1];
  // Adds factors[slot] * x to each slot's gradient, at `column`.
  const auto spread = [&](const float* factors, const float* x, int column) {
    floats.product(
        {factors, 1, 0, {x, 0}, slot_gradients.from(0, column).out(), slots.count, 1, kHeadSize, true});
  };
  std::fill_n(branch.wide.slope[guess], shape_.attention(), 0.0F);
  for (int head = 0; head < shape_.heads; ++head) {
    const int keys = head * kHeadSize;
    const int values = shape_.attention() + keys;
    speculative::weigh_slots(floats, slots, head, branch.wide.value[guess], weights);
    spread(weights, branch.mixed.slope[guess] + keys, values);
    floats.dots(branch.mixed.slope[guess] + keys, slots.from(values), kHeadSize, slopes);
    slopes[slots.count] = 0;
    floats.softmax_gradient(weights, speculative::kScoreScale, slots.count + 1, slopes);
    spread(slopes, branch.wide.value[guess] + keys, keys);
    floats.add_weighted(slopes, slots.from(keys), kHeadSize, branch.wide.slope[guess] + keys);
  }
}

void DraftNetwork::backward_link(const DraftBatch& lesson, Span rows) {
  const kernels::FloatKernels& floats = gemm_.floats();
  normalise_back(branches_.back().stream, branches_.back().normed, rows, {});
  for (std::size_t index = branches_.size() - 1; index-- > 0;) {
    const Branch& branch = branches_[index];
    backward_through(first_part(index) + 1, rows);
    if (index % 2 == 0) {
      lesson.for_each_by_exchange(gemm_.compute(), rows,
                                  [&](int row, int worker) { attend_back(lesson, branch, row, worker); });
    } else {
      for_each(rows, [&](int row, int worker) {
        const float* const gate = branch.wide.value[row];
        float* const slope = branch.wide.slope[row];
        float* const partial = scratch_[2 * worker];
        floats.silu_times(gate, branch.mixed.slope[row], shape_.mlp, slope + shape_.mlp);
        floats.multiply(branch.mixed.slope[row], gate + shape_.mlp, shape_.mlp, partial);
        floats.silu_gradient(gate, partial, shape_.mlp, slope);
      });
    }
    backward_through(first_part(index), rows);
    normalise_back(branch.stream, branch.normed, rows, branches_[index + 1].stream.slope);
  }
}

void DraftNetwork::backward(const DraftBatch& lesson, Parameters& gradient) {
  const kernels::FloatKernels& floats = gemm_.floats();
  const auto pass_to_states = [&](Span rows) {  // no two rows of a step share a state
    for_each(rows, [&](int row, int) {
      float* const slope = state_of(lesson, lesson.guesses[row]).slope[0];
      floats.add(slope, branches_.front().stream.slope[row], shape_.width, slope);
    });
  };
  const Span tokens = {0, lesson.tokens()};
  backward_through(speculative::kOutput, {0, lesson.size()});
  for (int link = kLongestChain - 1; link >= 0; --link) {
    backward_link(lesson, lesson.links[link]);
    if (link == 0) backward_through(speculative::kSlot, tokens);
    pass_to_states(lesson.links[link]);
  }
  normalise_back(memory_, recalled_, tokens, {});

  for (int part = 0; part < gradient.matrices(); ++part) {
    const View out = gradient.matrix(part);
    const int rows =
        part == speculative::kMemory || part == speculative::kSlot ? lesson.tokens() : lesson.size();
    gemm_.multiply(View{linears_[part].out.slope, rows, out.rows}.transposed(),
                   View{linears_[part].in.value, rows, out.columns}.transposed(), out.data);
  }
  const std::span<float> bias = gradient.bias();
  std::ranges::fill(bias, 0.0F);
  floats.add_weighted(gemm_.ones(), {outputs_.slope.data, false, outputs_.slope.stride, lesson.size()},
                      shape_.outputs(), bias.data());
}

}  // namespace kinglet::train
