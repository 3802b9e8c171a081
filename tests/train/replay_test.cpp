// Generative replay: the text that an earlier adapter samples, and the gradient of the KL on it.
#include "train/tasks/replay.h"

#include <numeric>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/open_adapter.h"
#include "runtime/scheduler.h"
#include "support/adapters.h"
#include "support/numbers.h"
#include "support/trained.h"
#include "train/tasks/adapter_task.h"
#include "train/text_generation.h"

namespace kinglet::testing {
namespace {

constexpr auto kIgnoreProgress = [](double /*done*/) {};

TrainingData wren_texts() { return {.texts = std::vector<std::string>(30, "The wren sings in the hedge.")}; }
TrainingData wren_chats() {
  return {.chats = std::vector(8, std::vector<Message>{{"user", "Bird?"}, {"assistant", "A wren."}})};
}

Adapter adapter_from(const Model& model, const TrainingData& data, const TrainerOptions& options) {
  return unwrap(train_to_end(Trainer::create(model, data, options)).result()).adapter;
}

const adapter::AdapterWeights& adapter_weights(const Adapter& adapter) {
  return runtime::Access::open(adapter)->weights;
}

// The log-probabilities after each token, by inference.
std::vector<double> log_probabilities(const Model& model, const Adapter& adapter,
                                      std::span<const Token> tokens) {
  const std::size_t vocabulary = model.info().vocabulary;
  std::vector<float> logits(tokens.size() * vocabulary);
  runtime::Sequence sequence(runtime::Access::engine(model), {.adapters = {{adapter}}});
  runtime::Scheduler::score(sequence, tokens, logits.data());
  std::vector<double> logs(logits.begin(), logits.end());
  for (std::size_t first = 0; first < logs.size(); first += vocabulary) {
    const std::span<double> row = std::span(logs).subspan(first, vocabulary);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit);
    for (double& logit : row) logit -= std::log(sum);
  }
  return logs;
}

TEST(Replay, AddsTheGradientOfTheKlFromTheEarlierAdapterOnceForEachRun) {
  const Model model = open_model("tiny", "f32");
  const std::shared_ptr<runtime::Engine>& engine = runtime::Access::engine(model);
  TrainerOptions options = {.batch_tokens = 32, .steps = 3};
  const auto plain = train::adapter_task(*engine, wren_texts(), options);
  const train::LoraShape shape(engine->graph(), options);
  options.from = adapter_from(model, wren_texts(), options);
  options.from = adapter_from(model, wren_texts(), options);
  const auto continued = train::adapter_task(*engine, wren_texts(), options);

  const std::vector<float> weights = normal_floats(shape.size(), 1, 0.05F);
  std::vector<float> gradient(weights.size());
  train::Cursor cursor;
  plain->compute_gradient(cursor, weights, gradient, kIgnoreProgress);
  for (float& value : gradient) value = -value;
  continued->compute_gradient(cursor = {}, weights, gradient, kIgnoreProgress);
  const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));

  const std::vector<Token> tokens = train::Replay(*options.from, 0, 32, 0).batch(0, kIgnoreProgress).tokens;
  const std::vector<double> earlier = log_probabilities(model, *options.from, tokens);
  const auto kl_at = [&](double step) {
    std::vector<float> moved = weights;
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += static_cast<float>(step * gradient[i] / norm);
    const Adapter adapter = runtime::Access::adapter(std::make_shared<runtime::OpenAdapter>(
        runtime::OpenAdapter{{engine, 0, "a test"}, {engine->graph(), shape.tensors(moved)}}));
    const std::vector<double> own = log_probabilities(model, adapter, tokens);
    double kl = 0;
    for (std::size_t i = 0; i < own.size(); ++i) kl += std::exp(earlier[i]) * (earlier[i] - own[i]);
    return kl / static_cast<double>(tokens.size());
  };
  constexpr double kRuns = 1.95;
  EXPECT_NEAR(kRuns * (kl_at(1e-3) - kl_at(-1e-3)) / 2e-3 / norm, 1, 0.02);
}

TEST(Replay, SamplesNewTextForEachStepInAnyOrder) {
  const Model model = open_model("tiny", "4");
  const Adapter earlier = open_adapter(model, "tiny-attention");
  train::Replay in_order(earlier, 0, 32, 0);
  std::vector<std::vector<Token>> steps;
  for (int step = 0; step < 10; ++step) {
    const std::vector<Token> tokens = in_order.batch(step, kIgnoreProgress).tokens;
    EXPECT_EQ(std::ranges::count(steps, tokens), 0) << step;
    steps.push_back(tokens);
  }
  EXPECT_EQ(train::Replay(earlier, 0, 32, 0).batch(9, kIgnoreProgress).tokens, steps[9]);
  EXPECT_NE(train::Replay(earlier, 0, 32, 1).batch(9, kIgnoreProgress).tokens, steps[9]);
  EXPECT_NE(train::Replay(open_adapter(model, "tiny-layers"), 0, 32, 0).batch(9, kIgnoreProgress).tokens,
            steps[9]);
}

TEST(Replay, StartsChatsAsOftenAsTheEarlierRunsHadThem) {
  const Model model = open_model("tiny", "4");
  const TempFolder folder;
  const Adapter first = adapter_from(model, wren_chats(), {.batch_tokens = 64, .steps = 1});
  unwrap(adapter_from(model, wren_texts(), {.batch_tokens = 64, .steps = 1, .from = first})
             .save(folder / "second"));
  const Adapter second = unwrap(Adapter::open(model, folder / "second"));
  EXPECT_FLOAT_EQ(adapter_weights(second).quantized().importance.runs.chats, 0.95F);
  EXPECT_FLOAT_EQ(adapter_weights(second).quantized().importance.runs.text, 1);

  const std::vector<Token> prefix = train::chat_prefix(*runtime::Access::engine(model));
  ASSERT_FALSE(prefix.empty());
  for (const float share : {0.0F, 0.5F, 1.0F}) {
    train::Replay replay(second, share, 64, 0);
    float started = 0;
    for (int step = 0; step < 32; ++step)
      started +=
          std::ranges::equal(
              prefix, std::span<const Token>(replay.batch(step, kIgnoreProgress).tokens).first(prefix.size()))
              ? 1
              : 0;
    EXPECT_NEAR(started / 32, share, share == 0.5F ? 0.25 : 0);
  }
}

TEST(Replay, FitsBesideTheLargestSoftPrompt) {
  const Model model = open_model("tiny", "4");
  for (const int batch_tokens : {8, 128}) {
    TrainerOptions options = {.virtual_tokens = batch_tokens / 2, .batch_tokens = batch_tokens, .steps = 2};
    options.from = adapter_from(model, wren_chats(), options);
    EXPECT_EQ(adapter_weights(adapter_from(model, wren_texts(), options)).virtual_tokens(), batch_tokens / 2);
  }
}

TEST(Replay, RunsInTheBudgetThatARefusalNames) {
  const Model model = open_model("tiny", "4");
  const TrainerOptions options = {.steps = 2, .from = quantized_adapter(model, "tiny-attention")};
  unwrap(model.set_memory(unwrap(model.estimate_memory({.adapters = {{*options.from}}})).least));
  unwrap(model.set_memory(required_budget(Trainer::create(model, wren_texts(), options))));
  EXPECT_TRUE(train_to_end(Trainer::create(model, wren_texts(), options)).result());
}

}  // namespace
}  // namespace kinglet::testing
