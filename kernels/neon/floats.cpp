// Compiled for Armv8.0 and shared by the three Arm paths, whose extensions add nothing for floats.
#include "kernels/neon/floats.h"

#include <arm_neon.h>

#include "kernels/floats/table.h"

namespace kinglet::kernels::neon {
namespace {

struct Isa {
  using Arch = xsimd::neon64;
  static constexpr int kTileVectors = 4;
  static constexpr int kTileTokens = 5;

  static float32x4_t fma(float32x4_t a, float32x4_t b, float32x4_t c) { return vfmaq_f32(c, a, b); }
  static float sum(float32x4_t x) { return vaddvq_f32(x); }
  static float largest(float32x4_t x) { return vmaxvq_f32(x); }

  static float32x4_t butterflies(float32x4_t x) {
    x = vfmaq_f32(vrev64q_f32(x), x, float32x4_t{1, -1, 1, -1});
    return vfmaq_f32(vextq_f32(x, x, 2), x, float32x4_t{1, 1, -1, -1});
  }

  static int32x4_t nearest(float32x4_t x) { return vcvtnq_s32_f32(x); }

  static int store_group(const xsimd::batch<std::int32_t, Arch>* values, std::int8_t* out) {
    const auto shorts = [&](int i) {
      return vreinterpretq_s8_s16(
          vuzp1q_s16(vreinterpretq_s16_s32(values[i]), vreinterpretq_s16_s32(values[i + 1])));
    };
    const int8x16_t first = vuzp1q_s8(shorts(0), shorts(2));
    const int8x16_t second = vuzp1q_s8(shorts(4), shorts(6));
    vst1q_s8(out, first);
    vst1q_s8(out + 16, second);
    return vaddvq_s16(vpadalq_s8(vpaddlq_s8(first), second));
  }

  static int32x4_t widen(const std::uint8_t* bytes) {
    const uint8x8_t four = vreinterpret_u8_s32(vdup_n_s32(four_bytes(bytes)));
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(four))));
  }

  using Bytes = uint8x16_t;

  static Bytes table(const std::int8_t* entries) { return vreinterpretq_u8_s8(vld1q_s8(entries)); }
  static Bytes look_up(Bytes table, Bytes nibbles) { return vqtbl1q_u8(table, nibbles); }

  // The tables ignore bits 3 and 7, so the last step need not clear them.
  static Bytes spare_bits(Bytes first, Bytes second, Bytes third) {
    const Bytes two = vbslq_u8(vdupq_n_u8(0x11), vshrq_n_u8(first, 3), vshrq_n_u8(second, 2));
    return vbslq_u8(vdupq_n_u8(0x33), two, vshrq_n_u8(third, 1));
  }
};

}  // namespace

const FloatKernels kFloats = floats::kTable<Isa>;

}  // namespace kinglet::kernels::neon
