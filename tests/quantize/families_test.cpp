// GPTQ, shared drafts and LoRA training for the model families whose graphs differ most from Llama's.
#include "fidelity.h"
#include "runtime/conversations.h"
#include "support/drafts.h"

namespace kinglet::testing {
namespace {

class Family : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(, Family,
                         ::testing::Values("gemma3", "granite", "lfm2", "smollm3", "phi3", "lfm3", "qwen3_5",
                                           "granite_h", "gemma4", "lfm2_moe"),
                         [](const auto& test) { return test.param; });

TEST_P(Family, IsMoreFaithfulWithMoreEffortAndPacksAgainFromFloats) {
  const ModelCopy copy(GetParam());
  const Model exact = copy.open();
  const std::filesystem::path again = copy.folder() / "again";
  unwrap(pack(copy.output(), again, {.bits = "f32"}));
  EXPECT_EQ(logits_after(unwrap(Model::open(again)), random_tokens(50)),
            logits_after(exact, random_tokens(50)));
  const double fast = kl_on_sample(copy.open({.bits = "4"}), exact);
  const Model gptq = copy.open({.size = std::filesystem::file_size(copy.output()) + 200,
                                .effort = Effort::kGood,
                                .data = {{sample_text(3000, 1)}}});
  EXPECT_LT(kl_on_sample(gptq, exact), 0.9 * fast);
}

TEST(Experts, ThatNoTokenReachesArePackedWithEveryEffort) {
  const ModelCopy copy("lfm2_moe");
  copy.edit_tensors(
      [](Tensors& tensors) { tensors.at("model.layers.1.feed_forward.expert_bias").values[4] = -9; });
  const Model exact = copy.open();
  const double fast = kl_on_sample(copy.open({.bits = "4"}), exact);
  for (const Effort effort : {Effort::kGood, Effort::kBest})
    EXPECT_LT(
        kl_on_sample(copy.open({.bits = "4", .effort = effort, .data = {{sample_text(3000, 1)}}}), exact),
        fast);
}

// Each layer's part of the table reaches the model through its own norm, so all must keep their precision.
TEST(PerLayerEmbeddings, OfVeryDifferentScalesAreQuantizedAlike) {
  const ModelCopy copy("gemma4");
  const double plain = kl_on_sample(copy.open({.bits = "6"}), open_model("gemma4", "f32"));
  copy.edit_tensors([](Tensors& tensors) {
    std::vector<float>& table = tensors.at("model.embed_tokens_per_layer.weight").values;
    for (std::size_t index = 0; index < table.size(); ++index)
      table[index] *= index % (6 * 18) < 18 ? 100 : 1;
  });
  const Model exact = copy.open();
  EXPECT_LT(kl_on_sample(copy.open({.bits = "6"}), exact), 2 * plain);
}

TEST_P(Family, TakesADraftThatSharesItsLayers) {
  const Model model = open_with_fixed_costs(GetParam(), "8");
  const Tokens prompt = unwrap(model.tokenize(sample_text(60, 1)));
  const ReplyOptions options = {.temperature = 0, .max_tokens = 200};
  Session plain = unwrap(Session::create(model, {.draft = {.lookup = false}}));
  Session drafted = unwrap(Session::create(model, {.draft = {.shared = open_draft(model, GetParam())}}));
  Reply reply = unwrap(drafted.generate(prompt, options));
  drain(reply);
  EXPECT_EQ(copy_of(reply.tokens()), tokens_of(plain.generate(prompt, options)));
  EXPECT_GT(reply.stats().guessed_tokens, 0);
}

TEST_P(Family, LearnsAnAdapterThatSurvivesPeftsFormat) {
  const Model model = open_model(GetParam(), "8");
  Trainer trainer =
      unwrap(Trainer::create(model, {{sample_text(400, 1)}},
                             {.placement = "mlp", .batch_tokens = 64, .steps = 8, .learning_rate = 0.01F}));
  while (!unwrap(trainer.step()).finished) {
  }
  const TrainedAdapter trained = unwrap(trainer.result());
  EXPECT_TRUE(trained.improved);
  const TempFolder folder;
  unwrap(trained.adapter.export_peft(folder / "peft"));
  const auto logits_under = [&](const Adapter& adapter) {
    return logits_after(model, random_tokens(9), {.adapters = {{adapter}}});
  };
  const std::vector<float> adapted = logits_under(trained.adapter);
  EXPECT_THAT(logits_under(unwrap(Adapter::open(model, folder / "peft"))),
              ::testing::Pointwise(::testing::FloatNear(0.05F), adapted));
  EXPECT_NE(adapted, logits_after(model, random_tokens(9)));
}

}  // namespace
}  // namespace kinglet::testing
