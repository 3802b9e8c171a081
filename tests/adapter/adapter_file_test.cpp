// Kinglet's own int8 adapter file: size, precision, the checkpoint that it belongs to, and corruption.
#include "adapter/formats/adapter_file.h"

#include "support/adapters.h"
#include "support/numbers.h"
#include "support/safetensors_writer.h"

namespace kinglet::testing {
namespace {

class AdapterFile : public ::testing::Test {
 protected:
  AdapterFile() { unwrap(open_adapter(model_, "tiny-attention").save(path_)); }

  Result<Adapter> open_bytes(std::string_view bytes) const {
    write_file(folder_ / "other", bytes);
    return Adapter::open(model_, folder_ / "other");
  }

  // Opens the file with one section replaced and its checksums recomputed.
  Result<Adapter> open_forged(std::string_view target, std::string_view content,
                              const format::FileKind& kind = adapter::kAdapterFile) const {
    const std::string bytes = read_file(path_, 1_MB);
    const format::Container original(std::as_bytes(std::span(bytes)), "original", adapter::kAdapterFile);
    format::ContainerWriter file(folder_ / "forged", kind);
    for (const char* name : {"description", "scales", "components", "prompt"})
      file.add(name, name == target ? content : original.checked_text(name));
    file.commit();
    return Adapter::open(model_, folder_ / "forged");
  }

  Model model_ = open_model("tiny", "f32");
  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "adapter";
};

TEST_F(AdapterFile, TakesOneBytePerWeightAndIsSavedAgainUnchanged) {
  constexpr std::uintmax_t kWeights = 2 * 4 * (128 + 96 + 96 + 128);  // layers, rank, and q, k, v and o
  EXPECT_LT(std::filesystem::file_size(path_), kWeights + 1400);
  unwrap(unwrap(Adapter::open(model_, path_)).save(folder_ / "again"));
  EXPECT_TRUE(read_file(folder_ / "again", 1_MB) == read_file(path_, 1_MB));
}

TEST_F(AdapterFile, ComponentsOfAnySizeKeepTheirPrecision) {
  const AdapterCopy copy;
  copy.edit_tensors([](Tensors& all) {
    for (auto& [name, tensor] : all) {
      const bool is_a = name.ends_with("lora_A.weight");
      for (std::int64_t index = 0; index < tensor.shape[is_a ? 1 : 0]; ++index)
        tensor.values[is_a ? index : 4 * index] *= is_a ? 1e4F : 1e-4F;
    }
  });
  unwrap(unwrap(copy.open(model_)).save(path_));
  EXPECT_LT(relative_error(own_logits(model_, {{unwrap(Adapter::open(model_, path_))}}),
                           peft_logits("tiny-attention")),
            0.03);
}

TEST_F(AdapterFile, AnUntrainedAdapterChangesNothing) {
  const AdapterCopy copy;
  copy.edit_tensors([](Tensors& all) {
    for (auto& [name, tensor] : all) {
      if (name.ends_with("lora_B.weight")) std::ranges::fill(tensor.values, 0.0F);
    }
  });
  unwrap(unwrap(copy.open(model_)).save(path_));
  EXPECT_EQ(own_logits(model_, {{unwrap(Adapter::open(model_, path_))}}), own_logits(model_));
}

TEST_F(AdapterFile, ServesAnyPackingOfItsCheckpointAndNoOther) {
  EXPECT_TRUE(Adapter::open(open_model("tiny", "4"), path_));
  const ModelCopy tuned;
  tuned.edit_tensors([](Tensors& all) { all.at("model.norm.weight").values[0] += 1; });
  for (const Model& other : {tuned.open(), open_model("ragged", "4")})
    EXPECT_TRUE(fails(Adapter::open(other, path_), ErrorCode::kWrongModel, model_.info().checkpoint));
}

TEST_F(AdapterFile, OpensFromInsideALargerFile) {
  const std::string bytes = read_file(path_, 1_MB);
  const std::vector<float> expected = own_logits(model_, {{unwrap(Adapter::open(model_, path_))}});
  for (const std::size_t offset : {0, 3, 4100}) {
    write_file(folder_ / "archive", std::string(offset, 'x') + bytes + "more");
    const InputFile archive(folder_ / "archive");
    EXPECT_EQ(
        own_logits(model_, {{unwrap(Adapter::open(model_, archive.descriptor(), offset, bytes.size()))}}),
        expected);
    EXPECT_FALSE(Adapter::open(model_, archive.descriptor(), offset + 5, bytes.size()));
  }
}

TEST_F(AdapterFile, AnyDamageIsFound) {
  const std::string bytes = read_file(path_, 1_MB);
  for (std::size_t at = 1; at < bytes.size(); at += 53) {
    std::string flipped = bytes;
    flipped[at] ^= 4;
    EXPECT_TRUE(fails(open_bytes(flipped), ErrorCode::kDamaged, "other")) << at;
    EXPECT_TRUE(fails(open_bytes(bytes.substr(0, at)), ErrorCode::kDamaged, "cut short")) << at;
  }
  EXPECT_TRUE(fails(open_bytes(""), ErrorCode::kDamaged, "other"));
  EXPECT_TRUE(fails(Adapter::open(model_, folder_ / "absent"), ErrorCode::kNotFound, "absent"));
  EXPECT_TRUE(fails(Adapter::open(model_, packed_path("tiny", "f32")), ErrorCode::kInvalidArgument,
                    "not a model adapter"));
  EXPECT_TRUE(fails(open_forged("", "", {3, 2, "later adapter"}), ErrorCode::kTooNew, "version 2"));
}

TEST_F(AdapterFile, ContentIsValidatedDespiteCorrectChecksums) {
  EXPECT_TRUE(open_forged("", ""));
  for (const char* ranks : {"[]", "{}", R"({"lm_head": 0})", R"({"lm_head": -1})", R"({"lm_head": 65536})",
                            R"({"lm_head": 4294967297})", R"({"model.norm": 4})"}) {
    const std::string description =
        fmt::format(R"({{"checkpoint": "{}", "ranks": {}}})", model_.info().checkpoint, ranks);
    EXPECT_TRUE(fails(open_forged("description", description), ErrorCode::kDamaged, "forged")) << ranks;
  }
  for (const char* section : {"scales", "components", "prompt"})
    EXPECT_TRUE(fails(open_forged(section, "1234"), ErrorCode::kDamaged, "shapes"));
  for (const char* section : {"scales", "prompt"})
    EXPECT_TRUE(
        fails(open_forged(section, bytes_of(std::vector<float>(64, NAN))), ErrorCode::kDamaged, "NaN"));
}

}  // namespace
}  // namespace kinglet::testing
