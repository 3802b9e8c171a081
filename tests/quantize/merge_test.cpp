// Merging a LoRA adapter into the weights while packing, against PEFT's logits.
#include "support/adapters.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;

TEST(Merge, GivesPeftsLogitsAndANewCheckpoint) {
  for (const char* name : {"tiny-attention", "ragged-all", "ragged-head", "ragged-patterns"}) {
    const ModelCopy copy(model_of(name));
    const Model merged = copy.open({.bits = "f32", .merge_adapter = adapter_path(name)});
    EXPECT_LT(relative_error(own_logits(merged), peft_logits(name)), 2e-5) << name;
    EXPECT_NE(merged.info().checkpoint, copy.open().info().checkpoint);
    const Model quantized = copy.open({.bits = "8", .merge_adapter = adapter_path(name)});
    EXPECT_LT(relative_error(own_logits(quantized), peft_logits(name)), 0.08) << name;
    EXPECT_EQ(quantized.info().checkpoint, merged.info().checkpoint);
  }
}

TEST(Merge, TakesARankThatIsTooLargeToRun) {
  const AdapterCopy large;
  large.multiply_rank(100);
  const Model merged = ModelCopy().open({.bits = "f32", .merge_adapter = large.folder()});
  EXPECT_LT(relative_error(own_logits(merged), peft_logits("tiny-attention")), 1e-4);
}

TEST(Merge, TakesAnAdapterFileOfTheSameCheckpointOnly) {
  const ModelCopy copy;
  const TempFolder folder;
  const PackOptions options = {.bits = "f32", .merge_adapter = folder / "adapter"};
  unwrap(open_adapter(copy.open({.bits = "4"}), "tiny-attention").save(folder / "adapter"));
  const Model merged = copy.open(options);
  EXPECT_LT(relative_error(own_logits(merged), peft_logits("tiny-attention-exported")), 2e-5);
  EXPECT_TRUE(fails(Adapter::open(merged, folder / "adapter"), ErrorCode::kWrongModel, "checkpoint"));
  copy.edit_tensors([](Tensors& all) { all.at("model.norm.weight").values[0] += 1; });
  EXPECT_TRUE(fails(copy.pack(options), ErrorCode::kWrongModel, "checkpoint"));
}

TEST(Merge, RefusesWhatCannotBecomeWeights) {
  const ModelCopy copy;
  const auto merge = [&](const fs::path& path) { return copy.pack({.merge_adapter = path}); };
  EXPECT_TRUE(fails(merge(adapter_path("tiny-prompt")), ErrorCode::kUnsupported, "virtual tokens"));
  EXPECT_TRUE(fails(merge(adapter_path("tiny-head")), ErrorCode::kUnsupported, "lm_head"));
  EXPECT_TRUE(fails(merge(adapter_path("ragged-all")), ErrorCode::kWrongModel, "has the shape"));
  EXPECT_TRUE(fails(merge(adapter_path("absent")), ErrorCode::kNotFound, "absent"));
  const auto inflate = [](Tensors& all) {
    for (auto& [name, tensor] : all) tensor.values[0] = 1e30F;
  };
  EXPECT_TRUE(fails(merge(AdapterCopy().edit_tensors(inflate).folder()), ErrorCode::kDamaged, "overflows"));
  EXPECT_EQ(std::distance(fs::directory_iterator(copy.output().parent_path()), {}), 1);
}

}  // namespace
}  // namespace kinglet::testing
