// One table of stateless functions for each CPU path. They allocate nothing and start no threads.
//
// Integer kernels return exact sums, the same on every path. Float kernels may differ between paths in their
// last bits, but on one path a token's result never depends on which other tokens came with it.
//
// Pointers need only their type's alignment, unless said otherwise.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cache_layout.h"

namespace kinglet::kernels {

constexpr int kTaskPanels = 4;                // the most panels in one call
constexpr std::size_t kScratchBytes = 65536;  // for a matmul kernel's own use, aligned to 64
constexpr int kMaxColumns = 65536;            // keeps every sum inside 32 bits
constexpr int kMaxChannels = 256;
constexpr int kSegmentBlocks = 4;  // attention is summed in segments that start at fixed slots
constexpr int kSegmentSlots = kSegmentBlocks * kBlockSlots;
constexpr int kQueryTile = 12;

// Up to this many tokens, a product waits on memory and not on arithmetic. Kernels then unpack weights as
// they read them.
constexpr int kStreamedTokens = 8;

// A thread most likely gets the panels that follow these next, so kernels prefetch past the end.
struct Panels {
  const std::uint8_t* data;
  std::size_t stride;  // a multiple of panel_bytes()
  int count;
  int columns;  // padded
};

// Rounded inputs, in [-127, 127].
struct Activations {
  std::int8_t* values;       // [tokens, rounded up to even][stride]
  std::int16_t* group_sums;  // [tokens][columns / 32]
  std::int32_t* sums;        // [tokens]
  float* scales;             // [tokens]
  std::size_t stride;
  int tokens;
  int columns;  // padded
};

// Rows of floats.
template <class Float>
struct Strided {
  Float* data;
  std::size_t stride;
};

// out: [tokens][panels * 16]
using Multiply = void (*)(const Panels& weights, const Activations& inputs, std::int32_t* out, void* scratch);

// One int8 block of the cache against a few vectors. The next block follows, after its scales.
struct BlockProduct {
  const std::int8_t* block;        // in byte_index() order
  int panels;                      // even
  int columns;                     // whole groups
  const std::int8_t* inputs;       // [count][columns]
  const std::int32_t* input_sums;  // [count]; for keys only
  int count;                       // at most kQueryTile
  std::int32_t* out;               // [count][panels * 16]
};

// Neighbouring slots whose keys were centred alike.
struct Run {
  int end;              // in slots from the segment's start; the last run goes on to the segment's end
  const float* angles;  // [channels]: its dot product with a query's means is what centring took off a score
};

// Up to kQueryTile queries against one segment of one head's cache.
struct Segment {
  const std::uint8_t* keys = nullptr;    // the segment's first blocks
  const std::uint8_t* values = nullptr;  //
  int channels = 0;
  int count = 0;
  int hidden = 0;                // no query sees the slots before this one
  const int* visible = nullptr;  // [count]: nor those from this one on. 0, or above `hidden`.

  // Queries are scaled so that a slot's weight is 2 to the power of its score.
  const void* queries = nullptr;  // [count][channels], int8 or float like the cache

  // For integer blocks only.
  int key_bits = 8;
  int value_bits = 8;
  const float* query_scales = nullptr;       // [count]
  const std::int32_t* query_sums = nullptr;  // [count]
  const float* query_means = nullptr;        // [count][channels]
  const Run* runs = nullptr;
  int run_count = 0;
  const std::uint8_t* biases = nullptr;  // one for each slot of the blocks, or null

  // A partial result is `channels` weighted sums, then the top score, then the total weight relative to that
  // score. A query that sees nothing gets none.
  Strided<float> partials{};
};

constexpr float kNothing = -1e30F;  // a score whose weight is exactly 0

static constexpr int partial_floats(int channels) { return channels + 16; }  // keeps rows on cache lines

// Int8 attention rounds each block's weights, times their values' scales, to this many steps.
constexpr float kWeightSteps = 127;

// A few long rows, of floats or of signed bytes.
struct Components {
  const void* data;
  bool is_bytes;
  std::size_t stride;  // in numbers
  int count;
};

// out = left x right, where left[row][k] lies at row * row_step + k * depth_step. So it can be transposed.
struct Product {
  const float* left;
  std::size_t row_step;
  std::size_t depth_step;
  Strided<const float> right;  // [depth][columns]
  Strided<float> out;          // [rows][columns]
  int rows;
  int depth;  // at least 1
  int columns;
  bool adds = false;  // to what `out` holds
};

// GELU by way of tanh is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3).
constexpr float kGeluLinear = 1.5957691216F;
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

struct Kernels;

// `out` may be one of the inputs.
struct FloatKernels {
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int count, float* out);
  // x * multiplier through an orthonormal Hadamard transform of each group. Returns the largest magnitude.
  float (*rotate)(const float* x, const float* multiplier, int count, float* out);
  // x * scale to the nearest integer, which must lie in [-127, 127]. Whole groups. Returns the sum.
  std::int32_t (*round)(const float* x, float scale, int count, std::int8_t* out, std::int16_t* group_sums);
  // Turns each pair (x[i], x[half + i]).
  void (*rope)(const float* x, const float* cosines, const float* sines, int half, float* out);
  void (*add)(const float* a, const float* b, int count, float* out);
  void (*multiply)(const float* a, const float* b, int count, float* out);
  void (*silu)(const float* x, int count, float* out);
  void (*silu_times)(const float* gate, const float* up, int count, float* out);
  void (*gelu)(const float* x, int count, float* out);
  void (*gelu_times)(const float* gate, const float* up, int count, float* out);
  float (*largest)(const float* x, int count);
  // out = e^((x - top) * scale), where no x is above `top`. Returns the sum.
  float (*exponentials)(const float* x, float top, float scale, int count, float* out);

  // A Multiply's sums, times their rows' and tokens' scales.
  void (*scale_sums)(const Panels& weights, const Activations& inputs, const std::int32_t* sums,
                     Strided<float> out);
  void (*multiply_f32)(const Panels& weights, Strided<const float> inputs, int tokens, Strided<float> out);

  // A low-bit block's units, after its scales, as signed bytes. `units` counts those that come out.
  void (*expand)(const std::uint8_t* packed, int bits, int units, std::int8_t* out);
  void (*attend_integers)(const Kernels& kernels, const Segment& segment);
  // The same scores, in place of partial results: kSegmentSlots for each query, kNothing where it cannot see.
  void (*score_integers)(const Kernels& kernels, const Segment& segment);
  void (*attend_f32)(const Segment& segment);
  // Adds the next segment's partial result into `total`.
  void (*merge_partials)(const float* next, int channels, float* total);

  // For adapters. out[i] = x . row i, and out += the sum of factors[i] * row i.
  void (*dots)(const float* x, const Components& components, int columns, float* out);
  void (*add_weighted)(const float* factors, const Components& components, int columns, float* out);

  // For training. A `gradient` is that of the function's result, and `out` gets that of x.
  void (*product)(const Product& product);
  // 16 columns of an integer panel, from a multiple of 16, times their rows' scales: out[column][row].
  void (*unpack_columns)(BitWidth width, const std::uint8_t* panel, int columns, int first,
                         Strided<float> out);
  void (*softmax)(float* x, float scale, int count);  // of x * scale
  void (*softmax_gradient)(const float* weights, float scale, int count, float* gradient);
  void (*rms_norm_gradient)(const float* x, const float* weight, const float* gradient, float epsilon,
                            int count, float* out);  // `out` is not x
  void (*silu_gradient)(const float* x, const float* gradient, int count, float* out);
  void (*gelu_gradient)(const float* x, const float* gradient, int count, float* out);
};

struct Kernels {
  const char* name;
  const FloatKernels* floats;
  Multiply multiply_4;
  Multiply multiply_5;
  Multiply multiply_6;
  Multiply multiply_8;
  // Whether streamed products take turns over their panels, and so want them from far apart: four long
  // streams keep more of memory busy than one.
  bool interleaves;
  // If not null, it must be called for each even token, once that and the next (if any) are rounded. It may
  // reorder their two rows of values in any way that this path's Multiply expects.
  void (*pair_up)(const Activations& inputs, int token);
  void (*multiply_keys)(const BlockProduct& product);
  void (*multiply_values)(const BlockProduct& product);  // its inputs are never negative
};

static constexpr Multiply multiplier(const Kernels& kernels, BitWidth width) {
  if (width == BitWidth::k4) return kernels.multiply_4;
  if (width == BitWidth::k5) return kernels.multiply_5;
  return width == BitWidth::k6 ? kernels.multiply_6 : kernels.multiply_8;
}

// Each exists only in builds for its processor family, and may be used only where the CPU has its
// instructions.
extern const Kernels kReference;
extern const Kernels kAvx2;
extern const Kernels kAvx512;
extern const Kernels kNeon;
extern const Kernels kDotProduct;
extern const Kernels kI8mm;

// One row's integer weights: `columns` of them.
void unpack_row(BitWidth width, const std::uint8_t* panel, int row, int columns, std::int8_t* out);

}  // namespace kinglet::kernels
