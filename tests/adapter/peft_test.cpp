// Importing and exporting PEFT adapters, against the logits that PEFT gives: see tests/oracles/adapters.py.
#include <fstream>

#include "base/file.h"
#include "base/json_value.h"
#include "support/adapters.h"
#include "support/numbers.h"
#include "support/paths.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;

constexpr double kFloatError = 2e-5;
constexpr const char* kFirstA = "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight";

KINGLET_ON_EVERY_PATH(PeftLogits);

TEST_P(PeftLogits, AreEqualUnderEveryConfigThatIsAccepted) {
  const std::map<std::string, Model> models = {
      {"tiny", open_model("tiny", "f32", {.kernels = path().name})},
      {"ragged", open_model("ragged", "f32", {.kernels = path().name})}};
  int folders = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(data_path("adapters"))) {
    if (!fs::exists(entry.path() / "adapter_config.json")) continue;
    const std::string name = entry.path().filename();
    const Model& model = models.at(model_of(name));
    EXPECT_LT(relative_error(own_logits(model, {{open_adapter(model, name)}}), peft_logits(name)),
              kFloatError)
        << name;
    EXPECT_GT(relative_error(own_logits(model), peft_logits(name)), 0.02) << name;
    ++folders;
  }
  EXPECT_EQ(folders, 29);
}

TEST_P(PeftLogits, AreEqualForAStackWithScales) {
  const Model model = open_model("tiny", "f32", {.kernels = path().name});
  std::vector<ScaledAdapter> stack = {{open_adapter(model, "tiny-attention"), 0.5},
                                      {open_adapter(model, "tiny-rslora"), 0},
                                      {open_adapter(model, "tiny-mlp"), -1.5}};
  EXPECT_LT(relative_error(own_logits(model, stack), peft_logits("stacked")), kFloatError);
  stack.insert(stack.begin(), {open_adapter(model, "tiny-prompt")});
  stack.push_back({open_adapter(model, "tiny-prompt-text")});
  EXPECT_LT(relative_error(own_logits(model, stack), peft_logits("stacked-with-prompts")), kFloatError);
}

// Quantized weights take their input after smoothing and Hadamard rotation; the adapter needs it before.
TEST_P(PeftLogits, AreCloseOverQuantizedWeights) {
  for (const char* name : {"tiny-attention", "tiny-head", "ragged-all", "ragged-head", "ragged-prompt"}) {
    const Model model = open_model(model_of(name), "8", {.kernels = path().name});
    EXPECT_LT(relative_error(own_logits(model, {{quantized_adapter(model, name)}}), peft_logits(name)), 0.08)
        << name;
    EXPECT_GT(relative_error(own_logits(model), peft_logits(name)), 0.16) << name;
  }
}

class Peft : public ::testing::Test {
 protected:
  Result<Adapter> open_with(std::string_view changes, const char* name = "tiny-attention") const {
    return AdapterCopy(name).patch(changes).open(model_);
  }
  Result<Adapter> open_edited(const std::function<void(Tensors&)>& edit) const {
    return AdapterCopy().edit_tensors(edit).open(model_);
  }

  Model model_ = open_model("tiny", "f32");
  Model ragged_ = open_model("ragged", "4");
};

TEST_F(Peft, EveryOtherFieldIsRefusedByName) {
  std::ifstream lines(adapter_path("refused.jsonl"));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count)
    EXPECT_TRUE(fails(open_with(line), ErrorCode::kUnsupported, Json::parse(line).begin().key())) << line;
  EXPECT_EQ(count, 25);
  EXPECT_TRUE(fails(open_with(R"({"use_next_idea": 0})"), ErrorCode::kUnsupported, "use_next_idea"));
  EXPECT_TRUE(open_with(R"({"use_next_idea": false, "next_modules": []})"));
  EXPECT_TRUE(fails(open_with(R"({"ensure_weight_tying": true})", "tiny-head"), ErrorCode::kUnsupported,
                    "ensure_weight_tying"));
  for (const char* change : {R"({"task_type": null})", R"({"num_transformer_submodules": 2})",
                             R"({"modules_to_save": ["norm"]})"}) {
    EXPECT_TRUE(
        fails(open_with(change, "tiny-prompt"), ErrorCode::kUnsupported, Json::parse(change).begin().key()));
  }
  const auto add_bias = [](Tensors& all) {
    all["base_model.model.model.layers.0.self_attn.k_proj.base_layer.bias"] = {{20}, std::vector<float>(20)};
  };
  EXPECT_TRUE(
      fails(AdapterCopy("ragged-all").patch(R"({"bias": "all"})").edit_tensors(add_bias).open(ragged_),
            ErrorCode::kUnsupported, R"("bias" is "all")"));
}

TEST_F(Peft, AMalformedFieldIsNamed) {
  for (const char* change :
       {R"({"r": 0})", R"({"r": "4"})", R"({"r": 4.5})", R"({"r": 99999999999})", R"({"lora_alpha": "8"})",
        R"({"use_rslora": "false"})", R"({"target_modules": [1]})", R"({"target_modules": "(q_proj"})",
        R"({"exclude_modules": 3})", R"({"rank_pattern": ["q_proj"]})", R"({"rank_pattern": {"q_proj": -1}})",
        R"({"alpha_pattern": {"[": 2}})", R"({"layers_to_transform": ["0"]})", R"({"peft_type": null})"}) {
    EXPECT_TRUE(fails(open_with(change), ErrorCode::kDamaged, Json::parse(change).begin().key())) << change;
  }
  EXPECT_TRUE(fails(open_with(R"({"lora_alpha": 1e300})"), ErrorCode::kDamaged, "too large"));
  EXPECT_TRUE(
      fails(open_with(R"({"target_modules": "(.*)*(.*)*\\d{3}"})"), ErrorCode::kTooLarge, "backtracks"));
  EXPECT_TRUE(fails(open_with(Json{{"layers_pattern", std::vector<std::string>(8193, "layers")}}.dump()),
                    ErrorCode::kTooLarge, "layers_pattern"));
}

TEST_F(Peft, TensorsThatMatchNothingAreAnError) {
  const auto rename_all = [](Tensors& all) {
    for (const auto& [name, tensor] : std::exchange(all, {})) all["transformer." + name] = tensor;
  };
  EXPECT_TRUE(fails(open_edited(rename_all), ErrorCode::kWrongModel, "matches nothing"));
  EXPECT_TRUE(fails(open_with(R"({"target_modules": ["c_attn"]})"), ErrorCode::kWrongModel, "leaves none"));
  EXPECT_TRUE(fails(open_with(R"({"target_modules": ["q_proj"]})"), ErrorCode::kWrongModel, "k_proj"));
  const auto add_layer = [](Tensors& all) {
    all["base_model.model.model.layers.2.self_attn.q_proj.lora_A.weight"] = all.at(kFirstA);
  };
  EXPECT_TRUE(fails(open_edited(add_layer), ErrorCode::kWrongModel, "layers.2"));
  EXPECT_TRUE(fails(open_edited([](Tensors& all) { all.erase(kFirstA); }), ErrorCode::kWrongModel, kFirstA));
  EXPECT_TRUE(fails(open_edited([](Tensors& all) { all.clear(); }), ErrorCode::kWrongModel, "lacks"));
  EXPECT_TRUE(fails(open_with(R"({"r": 8})"), ErrorCode::kWrongModel, "has the shape"));
  for (const char* name : {"tiny-attention", "tiny-prompt"})
    EXPECT_TRUE(fails(AdapterCopy(name).open(ragged_), ErrorCode::kWrongModel, "has the shape"));
}

TEST_F(Peft, ASavedHeadMustBeTheModelsOwn) {
  const AdapterCopy copy("ragged-head");
  EXPECT_TRUE(copy.open(ragged_));
  const auto disturb_head = [&](float deviation) {
    copy.edit_tensors([&](Tensors& all) {
      std::vector<float>& head = all.at("base_model.model.lm_head.base_layer.weight").values;
      std::ranges::transform(head, normal_floats(head.size(), 1, deviation), head.begin(), std::plus());
    });
  };
  disturb_head(0.003F);
  EXPECT_TRUE(fails(copy.open(open_model("ragged", "f32")), ErrorCode::kWrongModel, "differs"));
  disturb_head(0.05F);
  EXPECT_TRUE(fails(copy.open(ragged_), ErrorCode::kWrongModel, "differs"));

  const auto add_embedding = [](Tensors& all) {
    all["base_model.model.model.embed_tokens.weight"] =
        read_tensors(data_path("models/ragged")).at("model.embed_tokens.weight");
  };
  EXPECT_TRUE(AdapterCopy("ragged-all").edit_tensors(add_embedding).open(ragged_));
}

TEST_F(Peft, DamagedAndMissingFilesAreNamed) {
  EXPECT_TRUE(fails(open_edited([](Tensors& all) { all.at(kFirstA).values[3] = NAN; }), ErrorCode::kDamaged,
                    kFirstA));
  const AdapterCopy copy;
  EXPECT_TRUE(fails(Adapter::open(model_, copy.weights()), ErrorCode::kInvalidArgument, "Give the folder"));
  fs::resize_file(copy.weights(), fs::file_size(copy.weights()) - 1);
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kDamaged, "adapter_model.safetensors"));
  write_file(copy.weights(), "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kDamaged, "Git LFS"));
  fs::rename(copy.weights(), copy.folder() / "adapter_model.bin");
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kUnsupported, "adapter_model.bin"));
  fs::remove(copy.folder() / "adapter_model.bin");
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kNotFound, "adapter_model.safetensors"));
  fs::resize_file(copy.config(), 100);
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kDamaged, "adapter_config.json is not valid JSON"));
  fs::remove(copy.config());
  EXPECT_TRUE(fails(copy.open(model_), ErrorCode::kNotFound, "adapter_config.json"));
}

TEST_F(Peft, AConfigSavedOnWindowsMeansTheSame) {
  const AdapterCopy copy;
  std::string text = "\xEF\xBB\xBF";
  for (const char letter : read_file(copy.config(), 1_MB))
    text += letter == '\n' ? "\r\n" : std::string{letter};
  write_file(copy.config(), text);
  EXPECT_EQ(own_logits(model_, {{unwrap(copy.open(model_))}}),
            own_logits(model_, {{open_adapter(model_, "tiny-attention")}}));
}

// PEFT expands shorthands and defaults when it saves, but accepts them in a hand-written config.
TEST_F(Peft, ShorthandsAndDefaultsMeanWhatTheyDoInPeft) {
  const Result<Adapter> bare = open_with(
      R"({"r": null, "lora_alpha": null, "target_modules": null, "fan_in_fan_out": true})", "tiny-defaults");
  EXPECT_LT(relative_error(own_logits(model_, {{unwrap(bare)}}), peft_logits("tiny-defaults")), kFloatError);
  const Model model = open_model("ragged", "f32");
  const Result<Adapter> all =
      AdapterCopy("ragged-all").patch(R"({"target_modules": "All-Linear"})").open(model);
  EXPECT_LT(relative_error(own_logits(model, {{unwrap(all)}}), peft_logits("ragged-all")), kFloatError);
}

TEST_F(Peft, RankIsLimitedOnlyForRunning) {
  const Adapter largest = unwrap(AdapterCopy().multiply_rank(64).open(model_));
  EXPECT_LT(relative_error(own_logits(model_, {{largest}}), peft_logits("tiny-attention")), kFloatError);
  EXPECT_TRUE(fails(Session::create(model_, {.adapters = {{largest}, {open_adapter(model_, "tiny-mlp")}}}),
                    ErrorCode::kTooLarge, "rank of 259 on model.layers.0.self_attn.v_proj"));
}

// The oracle script loaded exactly these bytes in PEFT.
TEST(PeftExport, IsWhatPeftLoadedAndGivesItsLogits) {
  for (const std::string name : {"tiny-attention", "tiny-head", "tiny-prompt", "ragged-patterns"}) {
    const Model model = open_model(model_of(name), "f32");
    const Adapter adapter = quantized_adapter(model, name);
    const TempFolder folder;
    unwrap(adapter.export_peft(folder / "out"));
    for (const char* file : {"adapter_config.json", "adapter_model.safetensors"}) {
      EXPECT_TRUE(read_file(folder / "out" / file, 1_MB) ==
                  read_file(adapter_path(name + "-exported") / file, 1_MB))
          << name << ' ' << file;
    }
    EXPECT_LT(relative_error(own_logits(model, {{adapter}}), peft_logits(name + "-exported")), kFloatError);
    EXPECT_LT(relative_error(peft_logits(name + "-exported"), peft_logits(name)), 0.03) << name;
  }
}

// transformers multiplies Granite's soft prompts as it does its embeddings, so a token's row acts as the
// token.
TEST(PeftPrompt, IsScaledAsGranitesEmbeddingIs) {
  constexpr int kHidden = 32;
  const Model model = open_model("granite", "f32");
  std::vector<float> row = read_tensors(data_path("models/granite")).at("model.embed_tokens.weight").values;
  row.resize(kHidden);
  const AdapterCopy copy("tiny-prompt");
  copy.patch(R"({"num_virtual_tokens": 1, "token_dim": 32, "base_model_name_or_path": null})")
      .edit_tensors([&](Tensors& tensors) { tensors.at("prompt_embeddings") = {{1, kHidden}, row}; });
  const auto logits_after = [&](const std::vector<ScaledAdapter>& adapters,
                                const std::vector<Token>& tokens) {
    Session session = unwrap(Session::create(model, {.adapters = adapters}));
    unwrap(session.feed(tokens));
    return logits_of(session);
  };
  const Adapter adapter = unwrap(copy.open(model));
  const std::vector<float> expected = logits_after({}, {0, 5});
  EXPECT_LT(relative_error(logits_after({{adapter}}, {5}), expected), kFloatError);
  const TempFolder folder;
  unwrap(adapter.export_peft(folder / "out"));
  EXPECT_LT(relative_error(logits_after({{unwrap(Adapter::open(model, folder / "out"))}}, {5}), expected),
            kFloatError);
}

TEST_F(Peft, AnExportReplacesBothFilesOrNeither) {
  const AdapterCopy copy("tiny-prompt");
  const Adapter adapter = open_adapter(model_, "tiny-mlp");
  const std::vector<float> before = own_logits(model_, {{unwrap(copy.open(model_))}});
  fs::create_directory(copy.config().string() + ".new");  // so the second file cannot be written
  EXPECT_FALSE(adapter.export_peft(copy.folder()));
  fs::remove(copy.config().string() + ".new");
  EXPECT_EQ(std::distance(fs::directory_iterator(copy.folder()), {}), 2);
  EXPECT_EQ(own_logits(model_, {{unwrap(copy.open(model_))}}), before);

  unwrap(adapter.export_peft(copy.folder()));
  EXPECT_EQ(own_logits(model_, {{unwrap(copy.open(model_))}}), own_logits(model_, {{adapter}}));
  EXPECT_TRUE(fails(adapter.export_peft(copy.config()), ErrorCode::kInvalidArgument, "it is a file"));
  EXPECT_TRUE(fails(adapter.export_peft(copy.folder() / "a/b"), ErrorCode::kNotFound, "a/b"));
}

}  // namespace
}  // namespace kinglet::testing
