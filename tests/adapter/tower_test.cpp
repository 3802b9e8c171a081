// Adapters of checkpoints with a vision tower, against PEFT's logits: see tests/oracles/tower_adapters.py.
#include "support/adapters.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

void expect_logits_of_peft(const std::string& name, const std::filesystem::path& adapter) {
  const Model model = open_model(name, "f32");
  const std::vector<float> expected = read_tensors(data_path("tower_adapters/logits")).at(name).values;
  EXPECT_LT(relative_error(own_logits(model, {{unwrap(Adapter::open(model, adapter))}}), expected), 2e-5)
      << adapter;
  EXPECT_GT(relative_error(own_logits(model), expected), 0.02) << name;
}

TEST(TowerAdapter, GivesTheLogitsOfPeft) {
  for (const std::string name : {"gemma3_vision", "ministral3_vision", "qwen3_5_vision"})
    expect_logits_of_peft(name, data_path("tower_adapters/" + name));
}

TEST(TowerAdapter, FromGgufHasItsValueHeadsPutBackInOrder) {
  expect_logits_of_peft("qwen3_5_vision", data_path("tower_adapters/qwen3_5_vision.gguf"));
}

TEST(TowerAdapter, MayHaveTheNamesOfEarlierTransformers) {
  const AdapterCopy copy("../tower_adapters/gemma3_vision");
  copy.edit_tensors([](Tensors& all) {
    const std::string prefix = "base_model.model.";
    Tensors renamed;
    for (const auto& [name, tensor] : all) {
      std::string module = name.substr(prefix.size() + std::string_view("model.").size());
      if (module.starts_with("language_model.")) module.insert(module.find('.'), ".model");
      renamed[prefix + module] = tensor;
    }
    all = renamed;
  });
  expect_logits_of_peft("gemma3_vision", copy.folder());
}

TEST(TowerAdapter, IsRefusedForAStrayTensorOfTheTextModel) {
  const AdapterCopy copy("../tower_adapters/gemma3_vision");
  copy.patch(R"({"target_modules": ["q_proj"]})");
  EXPECT_TRUE(fails(copy.open(open_model("gemma3_vision", "f32")), ErrorCode::kWrongModel,
                    "language_model.layers.0.self_attn.v_proj"));
}

}  // namespace
}  // namespace kinglet::testing
