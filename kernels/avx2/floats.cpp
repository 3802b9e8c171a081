#include "kernels/avx2/floats.h"

#include <immintrin.h>

#include "kernels/floats/table.h"

namespace kinglet::kernels::avx2 {
namespace {

struct Isa {
  using Arch = xsimd::fma3<xsimd::avx2>;
  static constexpr int kTileVectors = 2;
  static constexpr int kTileTokens = 6;

  static __m256 fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }

  static float sum(__m256 x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
  }

  static float largest(__m256 x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
  }

  static __m256 butterflies(__m256 x) {
    x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(x, 0xB1));
    x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(x, 0x4E));
    return _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1), _mm256_permute2f128_ps(x, x, 1));
  }

  static __m256i nearest(__m256 x) { return _mm256_cvtps_epi32(x); }

  static int store_group(const xsimd::batch<std::int32_t, Arch>* values, std::int8_t* out) {
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(values[0], values[1]),
                                             _mm256_packs_epi32(values[2], values[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    const __m256i eighths =
        _mm256_sad_epu8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)), _mm256_setzero_si256());
    const __m128i halves =
        _mm_add_epi32(_mm256_castsi256_si128(eighths), _mm256_extracti128_si256(eighths, 1));
    return _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves))) - 128 * kGroupColumns;
  }

  static __m256i widen(const std::uint8_t* bytes) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
  }

  using Bytes [[gnu::vector_size(32)]] = std::uint8_t;

  static Bytes table(const std::int8_t* entries) {
    return Bytes(_mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(entries))));
  }

  static Bytes look_up(Bytes table, Bytes nibbles) {
    return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(nibbles)));
  }

  static Bytes spare_bits(Bytes first, Bytes second, Bytes third) {
    const auto moved = [](Bytes bytes, int by) {
      return Bytes(_mm256_srli_epi16(__m256i(bytes & 0x88), by));
    };
    return moved(first, 3) | moved(second, 2) | moved(third, 1);
  }
};

}  // namespace

const FloatKernels kFloats = floats::kTable<Isa>;

}  // namespace kinglet::kernels::avx2
