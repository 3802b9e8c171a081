// mlx-lm's adapters. Each is one of the PEFT folders in mlx-lm's layout, so PEFT's logits are the oracle.
#include "base/file.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "support/adapters.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;

Tensor transposed(const Tensor& tensor) {
  const std::int64_t rows = tensor.shape[0];
  const std::int64_t columns = tensor.shape[1];
  Tensor result = {{columns, rows}, tensor.values};
  for (std::int64_t index = 0; index < rows * columns; ++index)
    result.values[index % columns * rows + index / columns] = tensor.values[index];
  return result;
}

Result<Adapter> open_as_mlx(
    const Model& model, const std::string& name, std::string_view changes = "{}",
    const std::function<void(Tensors&)>& edit = [](Tensors& /*tensors*/) {}) {
  const AdapterCopy copy(name);
  copy.edit_tensors([&](Tensors& tensors) {
    for (const auto& [key, tensor] : std::exchange(tensors, {})) {
      const std::size_t start = std::string_view("base_model.model.").size();
      const std::string module = key.substr(start, key.find(".lora_") - start);
      tensors[module + (key.ends_with("lora_A.weight") ? ".lora_a" : ".lora_b")] = transposed(tensor);
    }
    edit(tensors);
  });
  fs::rename(copy.weights(), copy.folder() / "adapters.safetensors");
  const Json peft = format::read_object(copy.config());
  const double scale = peft["lora_alpha"].get<double>() / peft["r"].get<double>();
  write_file(copy.config(),
             Json{{"fine_tune_type", "lora"},
                  {"num_layers", 16},
                  {"iters", 1000},
                  {"lora_parameters", {{"rank", peft["r"]}, {"dropout", 0.0}, {"scale", scale}}}}
                 .dump());
  return copy.patch(changes).open(model);
}

TEST(MlxAdapter, GivesTheLogitsOfTheSameLoraInPeft) {
  for (const char* name : {"tiny-attention", "tiny-mlp", "tiny-layer", "ragged-all"}) {
    const Model model = open_model(model_of(name), "f32");
    EXPECT_LT(relative_error(own_logits(model, {{unwrap(open_as_mlx(model, name))}}), peft_logits(name)),
              2e-5)
        << name;
  }
}

TEST(MlxAdapter, IgnoresAnAlphaAsTodaysMlxDoes) {
  const Model model = open_model("tiny", "f32");
  const Adapter adapter =
      unwrap(open_as_mlx(model, "tiny-mlp", R"({"num_layers": -1, "lora_parameters": {"alpha": 99}})"));
  EXPECT_LT(relative_error(own_logits(model, {{adapter}}), peft_logits("tiny-mlp")), 2e-5);
}

TEST(MlxAdapter, NamesGranitesFusedMlpAsTheCause) {
  EXPECT_TRUE(
      fails(open_as_mlx(open_model("granite", "f32"), "tiny-mlp"), ErrorCode::kUnsupported, "keeps fused"));
}

TEST(MlxAdapter, NamesWhatIsUnsupportedOrMismatched) {
  const Model model = open_model("tiny", "f32");
  const auto patched = [&](std::string_view changes) {
    return open_as_mlx(model, "tiny-attention", changes);
  };
  EXPECT_TRUE(fails(patched(R"({"fine_tune_type": "dora"})"), ErrorCode::kUnsupported, "dora"));
  EXPECT_TRUE(fails(patched(R"({"fine_tune_type": "full", "lora_parameters": null})"),
                    ErrorCode::kUnsupported, "mlx_lm.fuse"));
  EXPECT_TRUE(fails(patched(R"({"fine_tune_type": null, "lora_parameters": {"alpha": 99}})"),
                    ErrorCode::kUnsupported, "alpha"));
  EXPECT_TRUE(fails(patched(R"({"lora_parameters": {"scale": null}})"), ErrorCode::kDamaged, "scale"));
  EXPECT_TRUE(fails(patched(R"({"lora_parameters": {"rank": 5}})"), ErrorCode::kWrongModel, "has the shape"));
  EXPECT_TRUE(fails(patched(R"({"num_layers": 1})"), ErrorCode::kWrongModel, "adapts layer 0"));
  EXPECT_TRUE(fails(open_as_mlx(model, "ragged-all"), ErrorCode::kWrongModel, "has the shape"));

  const auto with_tensor = [&](const char* name) {
    return open_as_mlx(model, "tiny-attention", "{}", [&](Tensors& tensors) { tensors[name] = {{1}, {0}}; });
  };
  EXPECT_TRUE(fails(with_tensor("model.embed_tokens.lora_a"), ErrorCode::kUnsupported, "embedding"));
  EXPECT_TRUE(
      fails(with_tensor("model.layers.2.mlp.up_proj.lora_a"), ErrorCode::kWrongModel, "no linear layer"));
  EXPECT_TRUE(
      fails(with_tensor("model.layers.0.self_attn.q_proj.m"), ErrorCode::kUnsupported, "no part of a LoRA"));
}

}  // namespace
}  // namespace kinglet::testing
