// Each type is a function that dequantizes value `i` of a block. Offsets follow ggml's block structs.
#include "format/gguf/blocks.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "format/float16.h"

namespace kinglet::format::gguf {
namespace {

using Block = const std::uint8_t*;

std::uint16_t u16_at(Block bytes) { return static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8); }
float f16_at(Block bytes) { return from_f16(u16_at(bytes)); }
float as_float(int number) { return static_cast<float>(number); }

// Fields of `Bits` bits. Each `Run` bytes hold a run of fields in their lowest bits, the next run above, and
// so on.
template <int Bits, int Run>
int bit_field(Block bytes, int index) {
  constexpr int kFieldsPerByte = 8 / Bits;
  return bytes[index / (Run * kFieldsPerByte) * Run + index % Run] >> (index / Run % kFieldsPerByte * Bits) &
         ((1 << Bits) - 1);
}

float f32(Block block, int /*index*/) {
  float value = 0;
  std::memcpy(&value, block, sizeof value);
  return value;
}
float f16(Block block, int /*index*/) { return f16_at(block); }
float bf16(Block block, int /*index*/) { return from_bf16(u16_at(block)); }

float q8_0(Block block, int i) { return f16_at(block) * as_float(static_cast<std::int8_t>(block[2 + i])); }
float q4_0(Block block, int i) { return f16_at(block) * as_float(bit_field<4, 16>(block + 2, i) - 8); }
float q4_1(Block block, int i) {
  return f16_at(block) * as_float(bit_field<4, 16>(block + 4, i)) + f16_at(block + 2);
}

int five_bits(Block codes, int i) { return 16 * bit_field<1, 1>(codes, i) + bit_field<4, 16>(codes + 4, i); }
float q5_0(Block block, int i) { return f16_at(block) * as_float(five_bits(block + 2, i) - 16); }
float q5_1(Block block, int i) {
  return f16_at(block) * as_float(five_bits(block + 4, i)) + f16_at(block + 2);
}

float q2_k(Block block, int i) {
  const int scale_and_min = block[i / 16];
  return f16_at(block + 80) * as_float(scale_and_min % 16) * as_float(bit_field<2, 32>(block + 16, i)) -
         f16_at(block + 82) * as_float(scale_and_min / 16);
}

float q3_k(Block block, int i) {
  const int scale = bit_field<4, 8>(block + 96, i / 16) + 16 * bit_field<2, 4>(block + 104, i / 16) - 32;
  return f16_at(block + 108) * as_float(scale) *
         as_float(bit_field<2, 32>(block + 32, i) + 4 * bit_field<1, 32>(block, i) - 4);
}

// Q4_K and Q5_K have a 6-bit scale and a 6-bit minimum for each 32 values, in 12 bytes.
float dequantize_k(Block block, int i, int code) {
  const Block packed = block + 4;
  const int group = i / 32;
  const auto six_bits = [&](int which) {
    const int first = packed[4 * which + group % 4];
    return group < 4 ? first % 64 : (packed[4 + group] >> (4 * which)) % 16 + first / 64 * 16;
  };
  return f16_at(block) * as_float(six_bits(0)) * as_float(code) - f16_at(block + 2) * as_float(six_bits(1));
}
float q4_k(Block block, int i) { return dequantize_k(block, i, bit_field<4, 32>(block + 16, i)); }
float q5_k(Block block, int i) {
  return dequantize_k(block, i, bit_field<4, 32>(block + 48, i) + 16 * bit_field<1, 32>(block + 16, i));
}

float q6_k(Block block, int i) {
  return f16_at(block + 208) * as_float(static_cast<std::int8_t>(block[192 + i / 16])) *
         as_float(bit_field<4, 64>(block, i) + 16 * bit_field<2, 32>(block + 128, i) - 32);
}

constexpr float kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
float iq4_nl(Block block, int i) { return f16_at(block) * kIq4Levels[bit_field<4, 16>(block + 2, i)]; }
float iq4_xs(Block block, int i) {
  const int scale = bit_field<4, 1>(block + 4, i / 32) + 16 * bit_field<2, 1>(block + 2, i / 32) - 32;
  return f16_at(block) * as_float(scale) * kIq4Levels[bit_field<4, 16>(block + 8, i)];
}

template <int Values, int Bytes, auto Value>
constexpr BlockType type(std::uint32_t id, std::string_view name) {
  const auto decode = [](Block blocks, int count, float* out) {
    for (; count > 0; --count, blocks += Bytes) {
      std::uint8_t block[Bytes];  // a copy cannot alias `out`, so the scales are read once
      std::copy_n(blocks, Bytes, block);
      for (int index = 0; index < Values; ++index) *out++ = Value(block, index);
    }
  };
  return {id, name, Values, Bytes, decode};
}

constexpr BlockType kTypes[] = {type<1, 4, f32>(0, "F32"),           type<1, 2, f16>(1, "F16"),
                                type<1, 2, bf16>(30, "BF16"),        type<32, 34, q8_0>(8, "Q8_0"),
                                type<32, 18, q4_0>(2, "Q4_0"),       type<32, 20, q4_1>(3, "Q4_1"),
                                type<32, 22, q5_0>(6, "Q5_0"),       type<32, 24, q5_1>(7, "Q5_1"),
                                type<256, 84, q2_k>(10, "Q2_K"),     type<256, 110, q3_k>(11, "Q3_K"),
                                type<256, 144, q4_k>(12, "Q4_K"),    type<256, 176, q5_k>(13, "Q5_K"),
                                type<256, 210, q6_k>(14, "Q6_K"),    type<32, 18, iq4_nl>(20, "IQ4_NL"),
                                type<256, 136, iq4_xs>(23, "IQ4_XS")};

}  // namespace

const BlockType& block_type(std::uint32_t id, const std::string& tensor) {
  if (const auto* found = std::ranges::find(kTypes, id, &BlockType::id); found != std::end(kTypes))
    return *found;
  std::string readable;
  for (const BlockType& type : kTypes) readable.append(readable.empty() ? "" : ", ").append(type.name);
  constexpr std::pair<std::uint32_t, const char*> kUnsupportedTypes[] = {
      {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
      {22, "IQ2_S"},   {29, "IQ1_M"},  {34, "TQ1_0"},   {35, "TQ2_0"}, {39, "MXFP4"}};
  std::string name = std::to_string(id);
  for (const auto& [other, its_name] : kUnsupportedTypes) {
    if (other == id) name = its_name;
  }
  fail(ErrorCode::kUnsupported, "{} has the type {}, but only {} can be read", tensor, name, readable);
}

}  // namespace kinglet::format::gguf
