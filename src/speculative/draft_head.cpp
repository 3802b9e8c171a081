#include "speculative/draft_head.h"

#include <algorithm>

#include "tensor/rows.h"

namespace kinglet::speculative {
namespace {

using tensor::stride_for;

constexpr int kChunkRows = 16;  // rows committed in one batch

int max_width(const Shape& shape) {
  return std::max({shape.taps() * shape.hidden, shape.outputs(), 2 * shape.mlp, shape.width,
                   shape.attention(), DraftCache::kSlots + 1});
}

// Scratch for a chunk's tapped states and their projections. Drafting reuses the first few rows.
std::size_t scratch_bytes(const Shape& shape) {
  return kChunkRows * (stride_for(max_width(shape)) + stride_for(shape.width)) * sizeof(float);
}

std::size_t captured_bytes(const Shape& shape, int pass_rows) {
  return pass_rows * shape.taps() * state_bytes(shape.hidden);
}

tensor::BatchLimits limits_of(const Target& target, const Shape& shape) {
  return {kChunkRows, max_width(shape), target.head.is_float()};
}

}  // namespace

DraftHead::DraftHead(const Target& target, const Weights& weights, int pass_rows)
    : target_(target),
      weights_(weights),
      shape_(weights.shape),
      pass_rows_(pass_rows),
      captured_(captured_bytes(shape_, pass_rows)),
      scratch_(scratch_bytes(shape_)),
      ones_(shape_.width, 1),
      state_(shape_.width),
      draft_state_(shape_.width),
      cache_(shape_),
      linear_(target, limits_of(target, shape_)),
      shortlist_(target, shape_) {}

std::size_t DraftHead::bytes(const Target& target, const Shape& shape, int pass_rows) {
  return captured_bytes(shape, pass_rows) + scratch_bytes(shape) + 3 * shape.width * sizeof(float) +
         DraftCache::bytes(shape) +
         tensor::QuantizedLinear::bytes(target.workers.count(), limits_of(target, shape)) +
         Shortlist::bytes(target);
}

void DraftHead::free_scratch() const {
  captured_.release();
  scratch_.release();
  linear_.free_scratch();
}

bool DraftHead::wants(int depth) const { return std::ranges::binary_search(shape_.depths, depth); }

std::byte* DraftHead::captured(int position, int tap) const {
  return captured_.as<std::byte>() +
         (position % pass_rows_ * shape_.taps() + tap) * state_bytes(shape_.hidden);
}

void DraftHead::on_hidden_state(int depth, int position, const float* state) {
  const auto tap = static_cast<int>(std::ranges::find(shape_.depths, depth) - shape_.depths.begin());
  store_state(target_.path, state, shape_.hidden, captured(position, tap));
}

void DraftHead::normalize(const float* x, float* out) const {
  target_.path.floats->rms_norm(x, ones_.data(), kNormEpsilon, shape_.width, out);
}

void DraftHead::commit(int first, int end) {
  for (int start = first; start < end; start += kChunkRows)
    commit_chunk(start, std::min(kChunkRows, end - start));
}

void DraftHead::commit_chunk(int first, int count) {
  const kernels::Strided<float> taps = {scratch_.as<float>(), stride_for(max_width(shape_))};
  const kernels::Strided<float> states = {taps.data + kChunkRows * taps.stride, stride_for(shape_.width)};
  for (int row = 0; row < count; ++row) {
    for (int tap = 0; tap < shape_.taps(); ++tap) {
      float* const state = taps.data + row * taps.stride + tap * shape_.hidden;
      load_state(target_.path, captured(first + row, tap), shape_.hidden, state);
      weights_.standardizer(tap).apply(target_.path, shape_.hidden, state);
    }
  }
  linear_.multiply(weights_.matrices[kMemory], taps, count, states);
  for (int row = 0; row < count; ++row)
    normalize(states.data + row * states.stride, states.data + row * states.stride);
  linear_.multiply(weights_.matrices[kSlot], states, count, cache_.append(first, count));
  std::copy_n(states.data + (count - 1) * states.stride, shape_.width, state_.begin());
  has_state_ = true;
}

void DraftHead::truncate(int position) {
  if (position >= cache_.end()) return;
  cache_.truncate(position);
  has_state_ = false;
  std::ranges::fill(state_, 0.0F);
  std::ranges::fill(draft_state_, 0.0F);
  shortlist_.wipe();
  free_scratch();
}

void DraftHead::copy_prefix(const DraftHead& other, int end) {
  cache_.copy(other.cache_);
  state_ = other.state_;
  has_state_ = other.has_state_;
  truncate(end);
}

Drafter::Guess DraftHead::draft(std::span<const Token> tokens, int drafted, const float* state,
                                bool use_lookup) {
  const kernels::FloatKernels& floats = *target_.path.floats;
  const auto row = [&](int index) { return scratch_.as<float>() + index * stride_for(max_width(shape_)); };
  float* const residual = row(0);
  float* const input = row(1);
  float* const wide = row(2);
  float* const weights = row(3);
  const auto apply = [&](int part, float* x, float* out) {
    linear_.multiply(weights_.matrices[part], {x, 0}, 1, {out, 0});
  };

  // Counts the traffic: all blocks read the same keys and values, and the pointer reads its own keys.
  const std::uint64_t slots = cache_.slots().count;
  target_.work +=
      {slots * cache_.slots().stride * sizeof(float), 2 * slots * shape_.attention() * shape_.blocks};

  std::copy_n(state, shape_.hidden, input);
  weights_.standardizer(shape_.taps()).apply(target_.path, shape_.hidden, input);
  apply(kToken, input, residual);
  floats.add(residual, (drafted == 0 ? state_ : draft_state_).data(), shape_.width, residual);
  for (int block = 0; block < shape_.blocks; ++block) {
    for (const Part part : {kQuery, kGateUp}) {
      normalize(residual, input);
      apply(part_of(block, part), input, wide);
      if (part == kQuery) {
        attend(floats, shape_, cache_.slots(), wide, weights, input);
      } else {
        floats.silu_times(wide, wide + shape_.mlp, shape_.mlp, input);
      }
      apply(part_of(block, part) + 1, input, wide);
      floats.add(residual, wide, shape_.width, residual);
    }
  }
  normalize(residual, draft_state_.data());
  apply(kOutput, draft_state_.data(), wide);
  floats.add(wide, weights_.bias, shape_.outputs(), wide);
  return shortlist_.choose(linear_, wide, {tokens, drafted, cache_.slots()}, use_lookup);
}

}  // namespace kinglet::speculative
