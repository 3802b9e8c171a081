// LoRA and prompt tuning through Trainer: reported losses, exact resumption, canceling and memory budgets.
#include <cmath>
#include <regex>
#include <thread>

#include "base/file.h"
#include "support/trained.h"

namespace kinglet::testing {
namespace {

TrainingData verses(int count = 40) {
  std::string text;
  for (int verse = 0; verse < count; ++verse)
    text += fmt::format("The wren sings {} times in the hedge. ", verse % 7);
  return {.texts = {text}};
}

constexpr float kRate = 0.01F;

Trainer trained(const Model& model, TrainerOptions options, const TrainingData& data = verses()) {
  options.batch_tokens = 64;
  return train_to_end(Trainer::create(model, data, options));
}

// The mean loss by inference, which shares no code with training's forward pass.
double loss_on(const Model& model, const std::string& text, const SessionOptions& options = {}) {
  const std::vector<Token> tokens = unwrap(model.tokenize(text));
  Session session = unwrap(Session::create(model, options));
  double nats = 0;
  for (std::size_t index = 0; index + 1 < tokens.size(); ++index) {
    unwrap(session.feed({&tokens[index], 1}));
    double total = 0;
    for (const float logit : session.logits()) total += std::exp(logit);
    nats += std::log(total) - session.logits()[tokens[index + 1]];
  }
  return nats / static_cast<double>(tokens.size() - 1);
}

TEST(Trainer, ReportsTheLossesThatSessionsThenHaveWithTheSavedFile) {
  const Model model = open_model("ragged", "f32");
  const std::string text = "The wren sings in the hedge.";
  for (const int virtual_tokens : {0, 4}) {
    Trainer trainer = trained(
        model, {.placement = "all", .virtual_tokens = virtual_tokens, .steps = 9, .learning_rate = kRate},
        {.texts = std::vector(4, text)});
    const TrainedAdapter result = unwrap(trainer.result());
    const TempFolder folder;
    unwrap(result.adapter.save(folder / "adapter"));
    const Adapter adapter = unwrap(Adapter::open(model, folder / "adapter"));
    EXPECT_NEAR(result.held_out_before, loss_on(model, text), 1e-4);
    EXPECT_NEAR(result.held_out_after, loss_on(model, text, {.adapters = {{adapter}}}), 1e-4);
    EXPECT_TRUE(result.improved);
  }
}

TEST(Trainer, LearnsThroughFourBitWeights) {
  const Model model = open_model("tiny", "4");
  const TrainedAdapter result = unwrap(trained(model, {.steps = 40, .learning_rate = kRate}).result());
  const std::string text = "The wren sings 3 times in the hedge.";
  EXPECT_LT(result.held_out_after, result.held_out_before - 1.5);
  EXPECT_LT(loss_on(model, text, {.adapters = {{result.adapter}}}), loss_on(model, text) - 1.5);
}

TEST(Trainer, StopsByItselfAndSaysSoWhenTheDataTeachesNothing) {
  TrainingData data;
  for (const char* text : {"zzzzzzzzzzzzzzzzzzzz", "0123456789"}) data.texts.emplace_back(text);
  Trainer trainer = trained(open_model("tiny", "f32"), {.learning_rate = 0.1F}, data);
  const TrainedAdapter result = unwrap(trainer.result());
  EXPECT_EQ(result.held_out_after, trainer.status().held_out_best);
  EXPECT_GT(result.held_out_after, result.held_out_before);
  EXPECT_FALSE(result.improved);
  const std::string finished = checkpoint_of(trainer);
  unwrap(trainer.step());
  EXPECT_EQ(checkpoint_of(trainer), finished);
}

TEST(Trainer, ResumedAfterEveryStepEqualsAnUninterruptedRun) {
  for (const int virtual_tokens : {0, 2}) {
    TrainerOptions options = {.virtual_tokens = virtual_tokens, .batch_tokens = 64, .steps = 14, .seed = 5};
    const Trainer uninterrupted = trained(open_model("tiny", "4", {.threads = 1}), options, verses(14));
    ASSERT_GT(uninterrupted.status().passes, 1);
    const TempFolder folder;
    for (options.steps = 1; options.steps <= 14; ++options.steps) {
      Trainer trainer = unwrap(Trainer::create(open_model("tiny", "4", {.threads = 3}), verses(14), options));
      if (options.steps > 1) unwrap(trainer.restore(folder / "state"));
      EXPECT_TRUE(unwrap(trainer.step()).finished);
      unwrap(trainer.result());
      unwrap(trainer.save(folder / "state"));
    }
    EXPECT_TRUE(read_file(folder / "state", 10_MB) == checkpoint_of(uninterrupted));
    options.steps = 14;
    options.seed = 6;
    EXPECT_NE(trained(open_model("tiny", "4"), options, verses(14)).status().loss,
              uninterrupted.status().loss);
  }
}

TEST(Trainer, LosesNothingToACancelOrAPauseAtAnyPoint) {
  const Model model = open_model("tiny", "4");
  const TrainerOptions options = {.batch_tokens = 64, .steps = 6};
  Trainer trainer = unwrap(Trainer::create(model, verses(6), options));
  int cancels = 0;
  for (int allowed = 0; !trainer.status().finished; ++allowed) {
    int calls = 0;
    double last = 0;
    const Result<TrainingStatus> status = trainer.step([&](double done) {
      EXPECT_TRUE(done > std::exchange(last, done) && done <= 1) << done;
      return calls++ < allowed;
    });
    if (status) {
      allowed = -1;
    } else {
      EXPECT_TRUE(fails(status, ErrorCode::kCancelled, "training was cancelled"));
      if (++cancels % 2 == 0) trainer.pause();
    }
  }
  EXPECT_GT(cancels, 30);
  EXPECT_TRUE(checkpoint_of(trainer) == checkpoint_of(trained(model, options, verses(6))));
}

TEST(Trainer, MayBePausedButNotSteppedFromItsCallback) {
  const Model model = open_model("tiny", "4");
  Trainer trainer = unwrap(Trainer::create(model, verses(), {.batch_tokens = 64}));
  unwrap(trainer.step([&](double) {
    trainer.pause();
    return static_cast<bool>(fails(trainer.step(), ErrorCode::kInvalidArgument, "callback")) &&
           static_cast<bool>(fails(trainer.result(), ErrorCode::kInvalidArgument, "callback"));
  }));
  EXPECT_TRUE(checkpoint_of(trainer) == checkpoint_of(trained(model, {.steps = 1})));
}

TEST(Trainer, SharesTheModelWithSessionsOnOtherThreads) {
  const Model model = open_model("tiny", "4", {.threads = 2});
  const std::vector<float> alone = logits_after(model, random_tokens(20));
  const std::string expected = checkpoint_of(trained(model, {.steps = 3}));
  std::string actual;
  std::thread training([&] { actual = checkpoint_of(trained(model, {.steps = 3})); });
  for (int round = 0; round < 20; ++round) EXPECT_EQ(logits_after(model, random_tokens(20)), alone);
  training.join();
  EXPECT_TRUE(actual == expected);
  unwrap(unwrap(Trainer::create(model, verses())).step([&](double) {
    return logits_after(model, random_tokens(20)) == alone;
  }));
}

TEST(Trainer, NamesTheRequiredBudgetAndReleasesItAfterEachStep) {
  const Model model = open_model("tiny", "4");
  unwrap(model.set_memory(unwrap(model.estimate_memory()).least));
  const Result<Trainer> refused = Trainer::create(model, verses());
  ASSERT_TRUE(fails(refused, ErrorCode::kOutOfBudget, "training"));
  std::smatch match;
  ASSERT_TRUE(
      std::regex_search(refused.error().message(), match, std::regex(R"(takes a budget of ([\d,]+) bytes)")))
      << refused.error().message();
  std::string digits = match[1];
  std::erase(digits, ',');
  unwrap(model.set_memory(std::stoull(digits) - 1));
  EXPECT_TRUE(fails(Trainer::create(model, verses()), ErrorCode::kOutOfBudget, "training"));
  unwrap(model.set_memory(std::stoull(digits)));
  Trainer trainer = unwrap(Trainer::create(model, verses()));
  unwrap(trainer.step());
  {
    const Session session = unwrap(Session::create(model));
    EXPECT_TRUE(fails(trainer.step(), ErrorCode::kOutOfBudget, "training"));
  }
  EXPECT_EQ(unwrap(trainer.step()).steps, 2);
  EXPECT_TRUE(trainer.result());
}

TEST(Trainer, RefusesACheckpointThatIsNotItsOwnAndStaysAsItWas) {
  const Model model = open_model("tiny", "4");
  const TempFolder folder;
  const std::filesystem::path path = folder / "state";
  unwrap(trained(model, {.steps = 2}).save(path));
  const auto restore = [&](const Model& under, const TrainingData& data, TrainerOptions options) {
    options.batch_tokens = 64;
    Trainer trainer = unwrap(Trainer::create(under, data, options));
    const std::string before = checkpoint_of(trainer);
    const Result<void> result = trainer.restore(path);
    EXPECT_EQ(checkpoint_of(trainer) == before, !result);
    return result;
  };
  EXPECT_TRUE(restore(model, verses(), {.placement = "v_proj,attention", .learning_rate = kRate}));
  EXPECT_TRUE(
      fails(restore(open_model("tiny", "8"), verses(), {}), ErrorCode::kInvalidArgument, "precision"));
  EXPECT_TRUE(
      fails(restore(open_model("ragged", "4"), verses(), {}), ErrorCode::kWrongModel, "another model"));
  EXPECT_TRUE(fails(restore(model, verses(41), {}), ErrorCode::kInvalidArgument, "data checksum"));
  EXPECT_TRUE(
      fails(restore(model, verses(), {.rank = 2}), ErrorCode::kInvalidArgument, R"(rank "4", not "2")"));
  EXPECT_TRUE(
      fails(restore(model, verses(), {.placement = "mlp"}), ErrorCode::kInvalidArgument, "placement"));
  EXPECT_TRUE(fails(restore(model, verses(), {.seed = 1}), ErrorCode::kInvalidArgument, "seed"));
  const std::string whole = read_file(path, 10_MB);
  for (std::size_t at = 70; at < whole.size(); at += whole.size() / 11) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(path, damaged);
      EXPECT_TRUE(fails(restore(model, verses(), {}), ErrorCode::kDamaged, path.string())) << at;
    }
  }
}

TEST(Trainer, RefusesBadOptionsAndDataByName) {
  const Model model = open_model("tiny", "4");
  const std::pair<TrainerOptions, const char*> options[] = {
      {{.rank = -1}, "rank"},
      {{.rank = 257}, "rank"},
      {{.placement = "q_proj,wq"}, R"("wq", but this model has only: all, attention, down_proj)"},
      {{.placement = ""}, "placement"},
      {{.virtual_tokens = 300}, "virtual tokens"},
      {{.virtual_tokens = -1}, "virtual tokens"},
      {{.batch_tokens = 0}, "tokens in a batch"},
      {{.steps = -1}, "steps"},
      {{.learning_rate = NAN}, "learning rate"}};
  for (const auto& [bad, words] : options)
    EXPECT_TRUE(fails(Trainer::create(model, verses(), bad), ErrorCode::kInvalidArgument, words));
  const std::pair<TrainingData, const char*> data[] = {
      {{}, "too little"},
      {{.texts = {"Hello"}}, "too little"},
      {{.chats = {{{"user", "A"}}, {}, {{"assistant", "B"}}}}, "too little"},
      {{.texts = {"a", "\xFF"}}, "text 2"},
      {{.chats = {{}, {{"user", "A"}, {"bot", "B"}}}}, "chat 2: the role of message 2"}};
  for (const auto& [bad, words] : data)
    EXPECT_TRUE(fails(Trainer::create(model, bad), ErrorCode::kInvalidArgument, words));
  EXPECT_TRUE(
      fails(unwrap(Trainer::create(model, verses())).result(), ErrorCode::kInvalidArgument, "first step"));
}

TEST(Trainer, AdaptsTheLayersAndRankThatWereAskedFor) {
  const auto shapes = [](const TrainerOptions& options) {
    const TempFolder folder;
    unwrap(unwrap(trained(open_model("tiny", "4"), options).result()).adapter.export_peft(folder.path()));
    std::filesystem::rename(folder / "adapter_model.safetensors", folder / "model.safetensors");
    std::string found;
    for (const auto& [name, tensor] : read_tensors(folder.path())) {
      std::smatch match;
      if (std::regex_search(name, match, std::regex(R"(layers\.1\.\w+\.(\w+)_proj\.lora_A)")))
        found += fmt::format("{}{} ", match.str(1), tensor.shape[0]);
    }
    return found;
  };
  EXPECT_EQ(shapes({.steps = 1}), "k4 o4 q4 v4 ");
  EXPECT_EQ(shapes({.rank = 1, .placement = "v_proj, mlp", .steps = 1}), "down1 gate1 up1 v1 ");
  EXPECT_EQ(shapes({.rank = TrainerOptions::kAutoRank, .placement = "q_proj", .steps = 1}), "q3 ");
}

}  // namespace
}  // namespace kinglet::testing
