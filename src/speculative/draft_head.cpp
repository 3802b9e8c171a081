#include "speculative/draft_head.h"

#include <algorithm>

#include "graph/plan.h"

namespace kinglet::speculative {
namespace {

using graph::stride_for;

constexpr int kPartRows = 16;  // rows committed in one batch

int widest(const Shape& shape) {
  return std::max({shape.taps() * shape.hidden, shape.outputs(), 2 * shape.mlp, shape.width,
                   shape.attention(), DraftCache::kSlots + 1});
}

// Scratch for a chunk's tapped states and their projections. Drafting reuses the first few rows.
std::size_t float_bytes(const Shape& shape) {
  return kPartRows * (stride_for(widest(shape)) + stride_for(shape.width)) * sizeof(float);
}

std::size_t heard_bytes(const Shape& shape, int pass_rows) {
  return pass_rows * shape.taps() * state_bytes(shape.hidden);
}

tensor::BatchLimits limits_of(const Target& target, const Shape& shape) {
  return {kPartRows, widest(shape), target.head.is_float()};
}

}  // namespace

DraftHead::DraftHead(const Target& target, const Weights& weights, int pass_rows)
    : target_(target),
      weights_(weights),
      shape_(weights.shape),
      pass_rows_(pass_rows),
      heard_(heard_bytes(shape_, pass_rows)),
      floats_(float_bytes(shape_)),
      ones_(shape_.width, 1),
      state_(shape_.width),
      chain_(shape_.width),
      window_(shape_),
      linear_(target, limits_of(target, shape_)),
      shortlist_(target, shape_) {}

std::size_t DraftHead::bytes(const Target& target, const Shape& shape, int pass_rows) {
  return heard_bytes(shape, pass_rows) + float_bytes(shape) + 3 * shape.width * sizeof(float) +
         DraftCache::bytes(shape) + DraftLinear::bytes(target, limits_of(target, shape)) +
         Shortlist::bytes(target);
}

void DraftHead::free_scratch() const {
  heard_.release();
  floats_.release();
  linear_.free_scratch();
}

bool DraftHead::wants(int depth) const { return std::ranges::binary_search(shape_.depths, depth); }

std::byte* DraftHead::heard(int position, int tap) const {
  return heard_.as<std::byte>() + (position % pass_rows_ * shape_.taps() + tap) * state_bytes(shape_.hidden);
}

void DraftHead::on_hidden_state(int depth, int position, const float* state) {
  const auto tap = static_cast<int>(std::ranges::find(shape_.depths, depth) - shape_.depths.begin());
  store_state(target_.path, state, shape_.hidden, heard(position, tap));
}

void DraftHead::normalise(const float* x, float* out) const {
  target_.path.floats->rms_norm(x, ones_.data(), kNormEpsilon, shape_.width, out);
}

void DraftHead::learn(int first, int end) {
  for (int start = first; start < end; start += kPartRows)
    learn_part(start, std::min(kPartRows, end - start));
}

void DraftHead::learn_part(int first, int count) {
  const kernels::Strided<float> taps = {floats_.as<float>(), stride_for(widest(shape_))};
  const kernels::Strided<float> states = {taps.data + kPartRows * taps.stride, stride_for(shape_.width)};
  for (int row = 0; row < count; ++row) {
    for (int tap = 0; tap < shape_.taps(); ++tap) {
      float* const state = taps.data + row * taps.stride + tap * shape_.hidden;
      load_state(target_.path, heard(first + row, tap), shape_.hidden, state);
      weights_.standard(tap).apply(target_.path, shape_.hidden, state);
    }
  }
  linear_.multiply(weights_.matrices[kMemory], taps, count, states);
  for (int row = 0; row < count; ++row)
    normalise(states.data + row * states.stride, states.data + row * states.stride);
  linear_.multiply(weights_.matrices[kSlot], states, count, window_.append(first, count));
  std::copy_n(states.data + (count - 1) * states.stride, shape_.width, state_.begin());
  has_state_ = true;
}

void DraftHead::forget_from(int position) {
  if (position >= window_.end()) return;
  window_.cut(position);
  has_state_ = false;
  std::ranges::fill(state_, 0.0F);
  std::ranges::fill(chain_, 0.0F);
  shortlist_.wipe();
  free_scratch();
}

void DraftHead::adopt(const DraftHead& other, int end) {
  window_.copy(other.window_);
  state_ = other.state_;
  has_state_ = other.has_state_;
  forget_from(end);
}

Drafter::Guess DraftHead::guess(std::span<const Token> tokens, int guessed, const float* state,
                                bool looks_up) {
  const kernels::FloatKernels& floats = *target_.path.floats;
  const auto row = [&](int index) { return floats_.as<float>() + index * stride_for(widest(shape_)); };
  float* const stream = row(0);
  float* const input = row(1);
  float* const wide = row(2);
  float* const weights = row(3);
  const auto apply = [&](int part, float* x, float* out) {
    linear_.multiply(weights_.matrices[part], {x, 0}, 1, {out, 0});
  };

  // Counts the traffic: all blocks read the same keys and values, and the pointer reads its own keys.
  const std::uint64_t slots = window_.slots().count;
  target_.work +=
      {slots * window_.slots().stride * sizeof(float), 2 * slots * shape_.attention() * shape_.blocks};

  std::copy_n(state, shape_.hidden, input);
  weights_.standard(shape_.taps()).apply(target_.path, shape_.hidden, input);
  apply(kToken, input, stream);
  floats.add(stream, (guessed == 0 ? state_ : chain_).data(), shape_.width, stream);
  for (int block = 0; block < shape_.blocks; ++block) {
    for (const Part part : {kQuery, kGateUp}) {
      normalise(stream, input);
      apply(part_of(block, part), input, wide);
      if (part == kQuery) {
        attend(floats, shape_, window_.slots(), wide, weights, input);
      } else {
        floats.silu_times(wide, wide + shape_.mlp, shape_.mlp, input);
      }
      apply(part_of(block, part) + 1, input, wide);
      floats.add(stream, wide, shape_.width, stream);
    }
  }
  normalise(stream, chain_.data());
  apply(kOutput, chain_.data(), wide);
  floats.add(wide, weights_.bias, shape_.outputs(), wide);
  return shortlist_.choose(linear_, wide, {tokens, guessed, window_.slots()}, looks_up);
}

}  // namespace kinglet::speculative
