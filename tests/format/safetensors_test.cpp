// The safetensors reader: type conversion, ranged reads, and malformed or truncated files.
#include "format/safetensors.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <thread>

#include "support/safetensors_writer.h"
#include "support/support.h"

namespace kinglet::format {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::throws;

class Safetensors : public ::testing::Test {
 protected:
  SafetensorsFile open(const std::string& content) const {
    write_file(path_, content);
    return SafetensorsFile(path_);
  }

  static std::vector<float> read(const SafetensorsFile& file, std::uint64_t first, std::size_t count) {
    std::vector<float> values(count);
    file.read("w", first, values);
    return values;
  }

  // The message must name the file too.
  ::testing::AssertionResult refused(const std::string& content, std::string_view words,
                                     ErrorCode code = ErrorCode::kDamaged) const {
    const auto body = [&] { open(content); };
    const ::testing::AssertionResult named = throws(body, code, path_.string());
    return named ? throws(body, code, words) : named;
  }

  // Two F32 values, described by these fields.
  static std::string entry(std::string_view dtype, std::string_view shape, std::string_view offsets) {
    return safetensors(
        fmt::format(R"({{"w":{{"dtype":{},"shape":{},"data_offsets":{}}}}})", dtype, shape, offsets),
        bytes_of<float>({1, 2}));
  }

  testing::TempFolder folder_;
  std::filesystem::path path_ = folder_ / "w.safetensors";
};

TEST_F(Safetensors, TakesMetadataPaddingScalarsAndEmptyTensorsInAnyOrder) {
  const SafetensorsFile file =
      open(safetensors(R"({"__metadata__":{"format":"pt"},
      "w":{"dtype":"F32","shape":[2,1],"data_offsets":[2,10]},
      "x":{"dtype":"F32","shape":[0,7],"data_offsets":[2,2]},
      "y":{"dtype":"BF16","shape":[],"data_offsets":[0,2]}}    )",
                       bytes_of<std::uint16_t>({0xC040}) + bytes_of<float>({1.5, -2})));
  EXPECT_EQ(file.tensors().size(), 3U);
  EXPECT_THAT(file.tensors().at("w").shape, ElementsAre(2, 1));
  EXPECT_THAT(file.tensors().at("y").shape, IsEmpty());
  EXPECT_THAT(read(file, 0, 2), ElementsAre(1.5, -2));
  float scalar = 0;
  file.read("y", 0, {&scalar, 1});
  EXPECT_EQ(scalar, -3);
}

TEST_F(Safetensors, ConvertsEveryFiniteHalfExactly) {
  for (const auto& [dtype, fraction_bits, bias] : {std::tuple("F16", 10, 15), std::tuple("BF16", 7, 127)}) {
    std::vector<std::uint16_t> halves;
    std::vector<float> expected;
    for (int bits = 0; bits < 0x10000; ++bits) {
      const int exponent = (bits & 0x7FFF) >> fraction_bits;
      if (exponent == 2 * bias + 1) continue;
      const int significand = bits % (1 << fraction_bits) + (exponent == 0 ? 0 : 1 << fraction_bits);
      const float size =
          std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
      halves.push_back(static_cast<std::uint16_t>(bits));
      expected.push_back(bits < 0x8000 ? size : -size);
    }
    const std::vector<float> values = read(open(one_tensor("w", dtype, halves)), 0, halves.size());
    EXPECT_TRUE(bytes_of(values) == bytes_of(expected)) << dtype;
  }
}

TEST_F(Safetensors, ThreadsReadAnyRangesAtOnce) {
  std::vector<float> values(100'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const SafetensorsFile file = open(one_tensor("w", "F32", values));
  std::vector<std::thread> readers;
  for (const int first : {0, 1, 16'383, 50'001, 100'000}) {
    readers.emplace_back([&, first] {
      const std::vector<float> expected(values.begin() + first, values.end());
      EXPECT_TRUE(read(file, first, expected.size()) == expected) << first;
    });
  }
  for (std::thread& reader : readers) reader.join();
}

TEST_F(Safetensors, RefusesARangeOutsideTheTensor) {
  const SafetensorsFile file = open(one_tensor<float>("w", "F32", {1, 2}));
  for (const std::uint64_t first : {std::uint64_t{1}, std::uint64_t{3}, ~std::uint64_t{0}}) {
    EXPECT_TRUE(throws([&] { read(file, first, 2); }, ErrorCode::kInvalidArgument, "which has 2"));
  }
}

TEST_F(Safetensors, NamesTheValueThatIsNotFinite) {
  const auto check = [&](const std::string& dtype, auto bad, const std::string& kind) {
    std::vector<decltype(bad)> values(20'001);
    values.back() = bad;
    const SafetensorsFile file = open(one_tensor("w", dtype, values));
    EXPECT_EQ(read(file, 0, 20'000).back(), 0);
    EXPECT_TRUE(throws([&] { read(file, 1, 20'000); }, ErrorCode::kDamaged,
                       "w.safetensors: tensor \"w\" holds " + kind + " at element 20,000"));
  };
  check("F32", std::numeric_limits<float>::quiet_NaN(), "a NaN");
  check("F32", -std::numeric_limits<float>::infinity(), "an infinity");
  check("F16", std::uint16_t{0x7C01}, "a NaN");
  check("F16", std::uint16_t{0xFC00}, "an infinity");
  check("BF16", std::uint16_t{0xFFC0}, "a NaN");
  check("BF16", std::uint16_t{0x7F80}, "an infinity");
}

TEST_F(Safetensors, RefusesAnotherTypeOnlyWhenItIsRead) {
  const SafetensorsFile file = open(one_tensor<std::uint8_t>("w", "F8_E4M3", {1, 2}));
  EXPECT_TRUE(throws([&] { read(file, 0, 2); }, ErrorCode::kUnsupported, R"("w" has the type "F8_E4M3")"));
}

TEST_F(Safetensors, DetectsTruncationAtEveryByte) {
  const std::string whole = one_tensor<float>("w", "F32", {1, 2, 3});
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_TRUE(refused(whole.substr(0, length), "cut short")) << length;
  }
  EXPECT_TRUE(refused(whole + "x", "appended"));
}

TEST_F(Safetensors, DetectsTruncationAfterOpening) {
  const SafetensorsFile file = open(one_tensor<float>("w", "F32", {1, 2, 3}));
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - 1);
  EXPECT_TRUE(throws([&] { read(file, 0, 3); }, ErrorCode::kDamaged, "cut short"));
}

TEST_F(Safetensors, RecognizesWhatAFailedDownloadLeaves) {
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"));
  EXPECT_TRUE(refused("<!doctype html><title>Sign in</title>", "not a safetensors file"));
  EXPECT_TRUE(refused(std::string(100, '\0'), "not a safetensors file"));
  EXPECT_TRUE(refused(safetensors("[1]", ""), "not a safetensors file"));
  EXPECT_TRUE(refused(safetensors(R"({"w":)", ""), "not valid JSON"));
  EXPECT_TRUE(refused(bytes_of<std::uint64_t>({0}) + "{}", "not valid JSON"));
}

TEST_F(Safetensors, RefusesFieldsOfTheWrongType) {
  EXPECT_TRUE(refused(safetensors(R"({"w":3})", ""), "must be an object"));
  EXPECT_TRUE(refused(safetensors(R"({"a\nb":{}})", ""), R"(dtype of tensor "a\nb" must be a string)"));
  EXPECT_TRUE(refused(entry("32", "[2]", "[0,8]"), "dtype"));
  for (const char* shape : {"2", "null", "[-2]", "[2.0]", R"(["2"])", "[18446744073709551616]"}) {
    EXPECT_TRUE(refused(entry(R"("F32")", shape, "[0,8]"), "must be a list of sizes")) << shape;
  }
  for (const char* offsets : {"8", "[8]", "[0,8,8]", "[8,0]", "[-8,0]", "[0,18446744073709551615]"}) {
    EXPECT_TRUE(refused(entry(R"("F32")", "[2]", offsets), "must be a start and an end")) << offsets;
  }
}

TEST_F(Safetensors, RefusesSizesPastTheLimits) {
  for (const char* shape : {"[4294967296,4294967296]", "[4611686018427387906]", "[0,18446744073709551615]",
                            "[1,1,1,1,1,1,1,1,2]"}) {
    EXPECT_TRUE(refused(entry(R"("F32")", shape, "[0,8]"), "past the limit", ErrorCode::kTooLarge)) << shape;
  }
  EXPECT_TRUE(
      refused(bytes_of<std::uint64_t>({~std::uint64_t{0}}) + "{}", "100,000,000", ErrorCode::kTooLarge));
}

TEST_F(Safetensors, RefusesOffsetsThatDoNotTileTheData) {
  EXPECT_TRUE(refused(entry(R"("F32")", "[3]", "[0,8]"), "needs 12 bytes"));
  EXPECT_TRUE(refused(entry(R"("F32")", "[1]", "[4,8]"), "leaves a gap"));
  EXPECT_TRUE(refused(safetensors(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},
                                      "b":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})",
                                  bytes_of<float>({1, 2})),
                      R"("b" starts at offset 4 instead of 8, so it overlaps)"));
}

}  // namespace
}  // namespace kinglet::format
