// Reading a Hugging Face checkpoint: one safetensors file, or shards with an index.
#include "format/checkpoint.h"

#include "support/safetensors_writer.h"
#include "support/support.h"

namespace kinglet::format {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::throws;

class CheckpointFolder : public ::testing::Test {
 protected:
  void write_index(const std::string& weight_map) const {
    write_file(folder_ / "model.safetensors.index.json",
               R"({"metadata":{},"weight_map":)" + weight_map + "}");
  }

  void write_shards() const {
    write_file(folder_ / "1.safetensors", one_tensor<float>("z", "F32", {1, 2}));
    write_file(folder_ / "2.safetensors", one_tensor<std::uint16_t>("a", "F16", {0x4200}));
    write_index(R"({"z":"1.safetensors","a":"2.safetensors"})");
  }

  float value(const std::string& name, std::uint64_t element) const {
    float result = 0;
    Checkpoint(folder_.path()).read(name, element, {&result, 1});
    return result;
  }

  ::testing::AssertionResult refused(ErrorCode code, std::string_view words) const {
    return throws([&] { const Checkpoint checkpoint(folder_.path()); }, code, words);
  }

  testing::TempFolder folder_;
};

TEST_F(CheckpointFolder, JoinsShards) {
  write_shards();
  const Checkpoint checkpoint(folder_.path());
  EXPECT_THAT(checkpoint.names(), ElementsAre("a", "z"));
  EXPECT_TRUE(checkpoint.contains("z"));
  EXPECT_THAT(checkpoint.shape("z"), ElementsAre(2));
  EXPECT_EQ(value("z", 1), 2);
  EXPECT_EQ(value("a", 0), 3);
}

TEST_F(CheckpointFolder, PrefersTheOneFileToAnIndex) {
  write_shards();
  write_file(folder_ / "model.safetensors", one_tensor<float>("z", "F32", {7}));
  EXPECT_THAT(Checkpoint(folder_.path()).names(), ElementsAre("z"));
  EXPECT_EQ(value("z", 0), 7);
}

TEST_F(CheckpointFolder, NamesAMissingTensor) {
  write_shards();
  const Checkpoint checkpoint(folder_.path());
  EXPECT_FALSE(checkpoint.contains("b"));
  EXPECT_TRUE(throws([&] { checkpoint.shape("b"); }, ErrorCode::kDamaged, R"(index.json has no tensor "b")"));
  EXPECT_TRUE(throws([&] { value("b", 0); }, ErrorCode::kDamaged, R"(has no tensor "b")"));
}

TEST_F(CheckpointFolder, FollowsLinksAsInTheHubCache) {
  const testing::TempFolder blobs;
  write_shards();
  fs::rename(folder_ / "2.safetensors", blobs / "blob");
  fs::create_symlink(blobs / "blob", folder_ / "2.safetensors");
  EXPECT_EQ(value("a", 0), 3);
  fs::remove(blobs / "blob");
  EXPECT_TRUE(refused(ErrorCode::kNotFound, "2.safetensors"));
}

TEST_F(CheckpointFolder, TakesAnIndexFromAWindowsEditor) {
  write_shards();
  write_file(folder_ / "model.safetensors.index.json",
             "\xEF\xBB\xBF{\r\n\"weight_map\":{\"z\":\"1.safetensors\"}\r\n}\r\n");
  EXPECT_EQ(value("z", 0), 1);
}

TEST_F(CheckpointFolder, SaysWhyThereAreNoWeights) {
  EXPECT_TRUE(refused(ErrorCode::kNotFound, "neither model.safetensors nor"));
  write_file(folder_ / "pytorch_model.bin", "PK");
  EXPECT_TRUE(refused(ErrorCode::kUnsupported, "has pytorch_model.bin but no model.safetensors"));
  EXPECT_TRUE(throws([&] { const Checkpoint checkpoint(folder_ / "none"); }, ErrorCode::kNotFound, "none"));
  EXPECT_TRUE(throws([&] { const Checkpoint checkpoint(folder_ / "pytorch_model.bin"); },
                     ErrorCode::kInvalidArgument, "is not a folder"));
}

TEST_F(CheckpointFolder, ChecksEveryShardAtOnce) {
  write_shards();
  const fs::path last = folder_ / "2.safetensors";
  fs::resize_file(last, fs::file_size(last) - 1);
  EXPECT_TRUE(refused(ErrorCode::kDamaged, last.string() + " is "));
  fs::remove(last);
  EXPECT_TRUE(refused(ErrorCode::kNotFound, R"(shard "2.safetensors", which is missing)"));
}

TEST_F(CheckpointFolder, RefusesShardsThatDisagreeWithTheIndex) {
  write_shards();
  write_index(R"({"z":"1.safetensors","a":"1.safetensors"})");
  EXPECT_TRUE(refused(ErrorCode::kDamaged, R"(1.safetensors lacks tensor "a")"));
  write_shards();
  write_file(folder_ / "2.safetensors", one_tensor<float>("z", "F32", {1}));
  EXPECT_TRUE(refused(ErrorCode::kDamaged, R"(tensor "z" is in both)"));
}

TEST_F(CheckpointFolder, RefusesAShardNameThatLeavesTheFolder) {
  write_shards();
  const std::string absolute = (folder_ / "1.safetensors").string();
  const std::string roundabout = "../" + folder_.path().filename().string() + "/1.safetensors";
  for (const std::string& name :
       {absolute, roundabout, "x/../" + roundabout, std::string(), std::string(R"(1.safetensors\u0000x)")}) {
    write_index(R"({"z":")" + name + R"("})");
    EXPECT_TRUE(refused(ErrorCode::kDamaged, "must be a file inside the folder")) << name;
  }
}

TEST_F(CheckpointFolder, RefusesAMalformedIndex) {
  for (const char* weight_map : {"null", "[]", "{}", R"("1.safetensors")"}) {
    write_index(weight_map);
    EXPECT_TRUE(refused(ErrorCode::kDamaged, "index.json: weight_map must be")) << weight_map;
  }
  write_index(R"({"z":1})");
  EXPECT_TRUE(refused(ErrorCode::kDamaged, R"(the shard of tensor "z")"));
  write_index("{");
  EXPECT_TRUE(refused(ErrorCode::kDamaged, "index.json is not valid JSON"));
}

TEST_F(CheckpointFolder, LimitsTheShards) {
  std::string weight_map = R"({"t":"t")";
  for (std::size_t shard = 0; shard < kMaxShards; ++shard)
    weight_map += fmt::format(R"(,"{0}":"{0}")", shard);
  write_index(weight_map + "}");
  EXPECT_TRUE(refused(ErrorCode::kTooLarge, "201 shards"));
}

}  // namespace
}  // namespace kinglet::format
