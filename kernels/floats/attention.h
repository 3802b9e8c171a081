// Attention over one segment of the KV cache: two matmuls for each block, with the softmax between them. The
// segments' partial results are then merged, as in flash-decoding.
#pragma once

#include "kernels/floats/expand.h"
#include "kernels/floats/matrices.h"
#include "kernels/floats/rows.h"

namespace kinglet::kernels::floats {

KINGLET_INLINE int visible_blocks(const Segment& segment) {
  int max_end = 0;
  for (int query = 0; query < segment.count; ++query)
    max_end = segment.visible_end[query] > max_end ? segment.visible_end[query] : max_end;
  return blocks_for(max_end);
}

KINGLET_INLINE float* partial_of(const Segment& segment, int query) {
  return segment.partials.data + query * segment.partials.stride;
}

// Masked slots get weight 0, so whatever they hold changes nothing.
KINGLET_INLINE void mask_scores(const Segment& segment, int query, int slots, float* scores) {
  for (int slot = 0; slot < segment.first_visible; ++slot) scores[slot] = kMaskedScore;
  for (int slot = segment.visible_end[query]; slot < slots; ++slot) scores[slot] = kMaskedScore;
}

// Turns each query's scores into unnormalized softmax weights, in place, and initializes its partial result.
template <class Isa>
void scores_to_weights(const Segment& segment, int blocks, float (*scores)[kSegmentSlots]) {
  using V = Floats<Isa>;
  const int slots = blocks * kBlockSlots;
  float max_scores[kQueryTile];
  for (int query = 0; query < segment.count; ++query) {
    mask_scores(segment, query, slots, scores[query]);
    max_scores[query] = segment.visible_end[query] > 0 ? largest<Isa>(scores[query], slots) : 0;
  }
  for (int query = 0; query < segment.count; ++query) {
    V total(0.0F);
    const V max_score(max_scores[query]);
    for (int slot = 0; slot < slots; slot += 4 * kLanes<Isa>) {
      KINGLET_UNROLL
      for (int i = 0; i < 4; ++i) {
        float* const at = scores[query] + slot + i * kLanes<Isa>;
        const V weights = exp2<Isa>(load<Isa>(at) - max_score);
        weights.store_unaligned(at);
        total += weights;
      }
    }
    if (segment.visible_end[query] == 0) continue;
    float* partial = partial_of(segment, query);
    for (int c = 0; c < segment.channels; c += kLanes<Isa>) V(0.0F).store_unaligned(partial + c);
    partial[segment.channels] = max_scores[query];
    partial[segment.channels + 1] = Isa::sum(total);
  }
}

// Folds the values' scales into one block of each query's weights, quantizes them, and gives the step sizes.
// One loop would wait on each query's maximum and division in turn.
template <class Isa>
KINGLET_INLINE void quantize_weights(float (*weights)[kSegmentSlots], int first, int count,
                                     const float* value_scales, std::int8_t* out, float* steps) {
  using V = Floats<Isa>;
  float scales[kQueryTile];
  for (int query = 0; query < count; ++query) {
    V top(1e-30F);
    KINGLET_UNROLL
    for (int slot = 0; slot < kBlockSlots; slot += kLanes<Isa>) {
      const V product = load<Isa>(weights[query] + first + slot) * load<Isa>(value_scales + slot);
      product.store_aligned(weights[query] + first + slot);
      top = xsimd::max(top, product);
    }
    steps[query] = Isa::largest(top) * (1 / kWeightSteps);
  }
  for (int query = 0; query < count; ++query) scales[query] = 1 / steps[query];
  for (int query = 0; query < count; ++query) {
    KINGLET_UNROLL
    for (int slot = 0; slot < kBlockSlots; slot += kGroupColumns)
      quantize_group<Isa>(weights[query] + first + slot, V(scales[query]), out + query * kBlockSlots + slot);
  }
}

// Scratch for one quantized block at a time.
struct BlockScratch {
  alignas(64) std::int8_t expanded[kBlockSlots * kMaxChannels];
  alignas(64) std::int32_t sums[kQueryTile * kMaxChannels];
  alignas(64) float scales[kBlockSlots];
};

// Decodes a block's scales into `scratch`, and returns its data as int8.
template <class Isa>
KINGLET_INLINE const std::int8_t* decode_block(const std::uint8_t* blocks, int index, int channels, int bits,
                                               BlockScratch& scratch) {
  const std::uint8_t* block = blocks + index * integer_block_bytes(channels, bits);
  stream(block);
  KINGLET_UNROLL
  for (int slot = 0; slot < kBlockSlots; slot += kLanes<Isa>) {
    const Ints<Isa> bytes = Isa::widen(block + slot);
    as_floats<Isa>((bytes << kScaleShift) + Ints<Isa>(kMinScaleBits)).store_aligned(scratch.scales + slot);
  }
  if (bits == 8) return reinterpret_cast<const std::int8_t*>(block + kSlotScaleBytes);
  expand<Isa>(block + kSlotScaleBytes, bits, channels, scratch.expanded);
  return scratch.expanded;
}

// Initializes each score to what key centering took off it. Vector stores may overrun the run and the row.
template <class Isa>
KINGLET_INLINE void init_center_terms(const Segment& segment, int slots, float (*scores)[kSegmentSlots]) {
  using V = Floats<Isa>;
  for (int query = 0; query < segment.count; ++query) {
    const float* means = segment.query_means + query * segment.channels;
    for (int run = 0, first = 0; run < segment.run_count; first = segment.runs[run++].end) {
      V sum(0.0F);
      for (int c = 0; c < segment.channels; c += kLanes<Isa>)
        sum = fma<Isa>(load<Isa>(means + c), load<Isa>(segment.runs[run].angles + c), sum);
      const V center(Isa::sum(sum));
      const int end = run + 1 < segment.run_count ? segment.runs[run].end : slots;
      for (int slot = first; slot < end; slot += 4 * kLanes<Isa>) {
        KINGLET_UNROLL
        for (int i = 0; i < 4; ++i) center.store_unaligned(scores[query] + slot + i * kLanes<Isa>);
      }
    }
  }
}

// `scores` needs a spare row, for the overrun of init_center_terms().
template <class Isa>
void score_blocks(const Kernels& kernels, const Segment& segment, int blocks, BlockScratch& scratch,
                  float (*scores)[kSegmentSlots]) {
  using V = Floats<Isa>;
  constexpr int kVectors = kBlockSlots / kLanes<Isa>;
  init_center_terms<Isa>(segment, blocks * kBlockSlots, scores);
  for (int block = 0; block < blocks; ++block) {
    kernels.multiply_keys(
        {decode_block<Isa>(segment.keys, block, segment.channels, segment.key_bits, scratch),
         kBlockSlots / kPanelRows, segment.channels, static_cast<const std::int8_t*>(segment.queries),
         segment.query_sums, segment.count, scratch.sums});
    if (segment.biases != nullptr) prefetch_far(segment.biases, block * kBlockSlots + kSegmentSlots);
    V key_scales[kVectors];
    V biases[kVectors];
    KINGLET_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      key_scales[i] = load<Isa>(scratch.scales + i * kLanes<Isa>);
      biases[i] = V(0.0F);
      if (segment.biases == nullptr) continue;
      const Ints<Isa> bytes = Isa::widen(segment.biases + block * kBlockSlots + i * kLanes<Isa>);
      biases[i] = xsimd::to_float(bytes) * V(kBiasStep);
    }
    for (int query = 0, count = segment.count; query < count; ++query) {
      const V query_scale(segment.query_scales[query]);
      KINGLET_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        float* const out = scores[query] + block * kBlockSlots + i * kLanes<Isa>;
        fma<Isa>(load_as_floats<Isa>(scratch.sums + query * kBlockSlots + i * kLanes<Isa>) * key_scales[i],
                 query_scale, load<Isa>(out) + biases[i])
            .store_aligned(out);
      }
    }
  }
}

template <class Isa>
void score_integers(const Kernels& kernels, const Segment& segment) {
  BlockScratch scratch;
  alignas(64) float scores[kQueryTile + 1][kSegmentSlots];
  score_blocks<Isa>(kernels, segment, visible_blocks(segment), scratch, scores);
  for (int query = 0; query < segment.count; ++query) {
    mask_scores(segment, query, kSegmentSlots, scores[query]);
    __builtin_memcpy(partial_of(segment, query), scores[query], sizeof scores[query]);
  }
}

template <class Isa>
void attend_integers(const Kernels& kernels, const Segment& segment) {
  using V = Floats<Isa>;
  const int channels = segment.channels;
  const int blocks = visible_blocks(segment);
  BlockScratch scratch;
  alignas(64) float scores[kQueryTile + 1][kSegmentSlots];
  score_blocks<Isa>(kernels, segment, blocks, scratch, scores);
  scores_to_weights<Isa>(segment, blocks, scores);
  for (int block = 0; block < blocks; ++block) {
    const std::int8_t* values =
        decode_block<Isa>(segment.values, block, channels, segment.value_bits, scratch);
    alignas(64) std::int8_t weights[kQueryTile * kBlockSlots];
    float steps[kQueryTile];
    quantize_weights<Isa>(scores, block * kBlockSlots, segment.count, scratch.scales, weights, steps);
    kernels.multiply_values(
        {values, channels / kPanelRows, kBlockSlots, weights, nullptr, segment.count, scratch.sums});
    for (int query = 0; query < segment.count; ++query) {
      if (segment.visible_end[query] <= block * kBlockSlots) continue;
      float* partial = partial_of(segment, query);
      const V step(steps[query]);
      for (int group = 0; group < channels; group += kGroupColumns) {
        KINGLET_UNROLL
        for (int i = 0; i < kGroupColumns; i += kLanes<Isa>) {
          const int c = group + i;
          fma<Isa>(load_as_floats<Isa>(scratch.sums + query * channels + c), step, load<Isa>(partial + c))
              .store_unaligned(partial + c);
        }
      }
    }
  }
}

template <class Isa>
void attend_f32(const Segment& segment) {
  const int channels = segment.channels;
  const int blocks = visible_blocks(segment);
  alignas(64) float scores[kQueryTile][kSegmentSlots];
  alignas(64) float weighted_values[kQueryTile][kMaxChannels];
  multiply_f32<Isa>({segment.keys, panel_bytes(BitWidth::kF32, channels), blocks * kBlockSlots / kPanelRows,
                     channels, BitWidth::kF32},
                    {static_cast<const float*>(segment.queries), static_cast<std::size_t>(channels)},
                    segment.count, {scores[0], kSegmentSlots});
  scores_to_weights<Isa>(segment, blocks, scores);
  for (int block = 0; block < blocks; ++block) {
    multiply_f32<Isa>(
        {segment.values + block * float_block_bytes(channels), panel_bytes(BitWidth::kF32, kBlockSlots),
         channels / kPanelRows, kBlockSlots, BitWidth::kF32},
        {scores[0] + block * kBlockSlots, kSegmentSlots}, segment.count, {weighted_values[0], kMaxChannels});
    for (int query = 0; query < segment.count; ++query) {
      if (segment.visible_end[query] <= block * kBlockSlots) continue;
      add<Isa>(partial_of(segment, query), weighted_values[query], channels, partial_of(segment, query));
    }
  }
}

template <class Isa>
void merge_partials(const float* next, int channels, float* total) {
  using V = Floats<Isa>;
  const float top = next[channels] > total[channels] ? next[channels] : total[channels];
  const V old_rescale = exp2<Isa>(V(total[channels] - top));
  const V new_rescale = exp2<Isa>(V(next[channels] - top));
  const auto blend = [&](V old_sums, V new_sums) {
    return fma<Isa>(new_sums, new_rescale, old_sums * old_rescale);
  };
  map<Isa>(channels, total, blend, total, next);
  total[channels] = top;
  store_tail<Isa>(blend(V(total[channels + 1]), V(next[channels + 1])), 1, total + channels + 1);
}

}  // namespace kinglet::kernels::floats
