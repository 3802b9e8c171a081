// Training the draft head: recorded hidden states, gradients, export, resuming, and prompt generation.
#include <cmath>
#include <numeric>
#include <set>

#include "base/file.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/scheduler.h"
#include "support/drafts.h"
#include "support/numbers.h"
#include "text/utf8.h"
#include "train/compute/workspace.h"
#include "train/tasks/draft/draft_task.h"
#include "train/tasks/draft/objective.h"
#include "train/tasks/draft/prompt_source.h"

namespace kinglet::testing {
namespace {

using train::Parameters;

// A few recorded replies of the ragged model, with a draft network and its loss.
struct DraftSetup {
  explicit DraftSetup(const std::string& bits, int shared_layers = 1)
      : model(open_with_fixed_costs("ragged", bits)),
        shape{42, shared_layers, shared_layers == 0 ? std::vector{1, 2} : std::vector{2}, 200, 64, 72, 2, 2},
        replies(engine, folder.path(), train::depths_to_record(shape, engine.graph())),
        gemm(train::compute_context_of(engine, 256), 1024),
        statistics(recorded_statistics()),
        network(gemm, shape, statistics, replies, 256),
        objective(gemm, shape, statistics, replies, 256) {}

  train::Statistics recorded_statistics() {
    record_replies(model, replies, 150);
    train::Statistics measured(shape);
    measured.measure(engine.cpu_path(), shape, replies, 2);
    return measured;
  }

  double loss(std::span<const float> weights, const train::DraftBatch& batch) {
    network.set_weights({shape, weights});
    network.forward(batch, 0.1F, 7);
    objective.evaluate(batch, network, true);
    return objective.total_loss();
  }

  train::DraftBatch batch() const {
    std::mt19937_64 random(1);
    return {{replies.exchanges().begin(), replies.exchanges().end()},
            train::DraftBatch::ChainStart::kAll,
            random};
  }

  TempFolder folder;
  Model model;
  runtime::Engine& engine = engine_of(model);
  speculative::Shape shape;
  train::ReplyDataset replies;
  train::Gemm gemm;
  train::Statistics statistics;
  train::DraftNetwork network;
  train::Objective objective;
};

TEST(DraftTraining, RecordsTheStatesThatGiveTheTargetsLogits) {
  const DraftSetup setup("f32");
  const train::RecordedReply& recorded = setup.replies.exchanges().front();
  const tensor::Matrix& head = setup.engine.weights()[setup.engine.graph().head()].matrix;
  for (const int token : {0, recorded.reply_start - 2, static_cast<int>(recorded.tokens.size()) - 1}) {
    std::vector<float> state(42);
    std::vector<float> row(42);
    std::vector<float> logits;
    setup.replies.read_state(recorded, token, 2, state.data());
    for (int id = 0; id < head.rows; ++id) {
      tensor::read_row(setup.engine.cpu_path(), head, id, nullptr, row.data());
      logits.push_back(std::inner_product(row.begin(), row.end(), state.begin(), 0.0F));
    }
    EXPECT_LT(relative_error(logits, logits_after(setup.model, recorded.tokens.first(token + 1))), 0.02);
  }
}

TEST(DraftTraining, GradientsMatchFiniteDifferencesAndSurviveEightBits) {
  DraftSetup setup("f32", 0);
  const train::DraftBatch batch = setup.batch();
  std::vector<float> weights = Parameters::random_init(setup.shape, 1);
  for (float& weight : weights) weight *= weight * weight < 1 ? 2 : 1;
  std::vector<float> values(weights.size());
  const Parameters gradient(setup.shape, values);
  setup.loss(weights, batch);
  setup.network.backward(batch, gradient);

  // Along each part's own gradient, with half of its signs flipped and the other half tripled.
  const auto check = [&](std::span<float> part) {
    const std::size_t first = part.data() - values.data();
    const double length = std::sqrt(std::inner_product(part.begin(), part.end(), part.begin(), 0.0));
    double expected = 0;
    double measured = 0;
    for (const double side : {-1, 1}) {
      std::vector<float> moved = weights;
      for (std::size_t i = 0; i < part.size(); ++i) {
        const double step = side * 0.004 * (i % 2 == 0 ? 3 : -1) * part[i] / length;
        moved[first + i] += static_cast<float>(step);
        expected += side * step * part[i];
      }
      measured += side * setup.loss(moved, batch);
    }
    EXPECT_NEAR(measured / expected, 1, 0.03) << first;
  };
  for (const train::MatrixView& matrix : gradient.matrices) check({matrix.data[0], matrix.data[matrix.rows]});
  check(gradient.bias.last(speculative::kGates));
  check(gradient.bias.subspan(setup.shape.hidden, speculative::kPointerSize));

  const Model quantized = open_model("ragged", "8");
  train::Gemm gemm(train::compute_context_of(engine_of(quantized), 256), 1024);
  train::DraftNetwork network(gemm, setup.shape, setup.statistics, setup.replies, 256);
  train::Objective objective(gemm, setup.shape, setup.statistics, setup.replies, 256);
  std::vector<float> quantized_gradient(weights.size());
  network.set_weights({setup.shape, weights});
  network.forward(batch, 0.1F, 7);
  objective.evaluate(batch, network, true);
  network.backward(batch, {setup.shape, quantized_gradient});
  EXPECT_LT(relative_error(quantized_gradient, values), 0.08);
}

TEST(DraftTraining, TheFileDraftsAsTheTrainedNetworkDid) {
  for (const int shared_layers : {0, 1}) {
    DraftSetup setup("8", shared_layers);
    const train::RecordedReply& recorded = setup.replies.exchanges().front();
    std::mt19937_64 random(2);
    const train::DraftBatch batch({recorded}, train::DraftBatch::ChainStart::kAll, random);
    std::vector<float> weights = Parameters::random_init(setup.shape, 1);
    for (float& weight : weights) weight *= weight * weight < 1 ? 3 : 1;
    setup.network.set_weights({setup.shape, weights});
    setup.network.forward(batch, 0, 0);
    setup.objective.evaluate(batch, setup.network, false);
    train::export_draft(setup.folder / "draft", setup.engine, setup.gemm, setup.shape, setup.statistics,
                        {setup.shape, weights});

    runtime::Sequence sequence(
        runtime::Access::engine(setup.model),
        {.draft = {.shared = unwrap(SharedDraft::open(setup.model, setup.folder / "draft"))}});
    int same = 0;
    for (int row = 0; row < batch.size(); ++row) {
      const train::DraftBatch::DraftToken& target = batch.drafts[row];
      sequence.replace(0, recorded.tokens.first(target.slots()));
      runtime::Scheduler::run(sequence);
      sequence.queue(recorded.tokens.subspan(target.slots(), 1));
      const Token token =
          shared_draft_token(sequence, recorded.tokens.subspan(target.slots() + 1, target.step)).token;
      same += token == setup.objective.predicted(row) ? 1 : 0;
    }
    EXPECT_GT(batch.steps.back().count, 0);
    EXPECT_GT(same, batch.size() * 0.8) << batch.size();
  }
}

class DraftTrainer : public ::testing::Test {
 protected:
  Result<Trainer> create(const Model& model, DraftTrainingOptions options = {},
                         const Progress& progress = {}) {
    if (options.tokens == DraftTrainingOptions().tokens) options.tokens = 400;
    options.epochs = 1000;
    return Trainer::for_draft(model, {.texts = {words(300)}}, folder_ / "replies", options, progress);
  }

  std::string file_after(Trainer& trainer, int steps) {
    while (trainer.status().steps < steps) unwrap(trainer.step());
    std::filesystem::remove(folder_ / "draft");
    written_ = unwrap(trainer.write(folder_ / "draft"));
    return read_file(folder_ / "draft", 10_MB);
  }

  TempFolder folder_;
  std::filesystem::path checkpoint_ = folder_ / "progress";
  Model model_ = open_model("ragged", "4");
  TrainedFile written_;
};

TEST_F(DraftTrainer, LearnsAndResumesBitForBitWhateverPausesAndCancels) {
  std::string late;
  {
    Trainer whole = unwrap(create(model_, {.shared_layers = 1}));
    const std::string early = file_after(whole, 3);
    unwrap(whole.save(checkpoint_));
    late = file_after(whole, 10);
    EXPECT_NE(early, late);
    EXPECT_TRUE(written_.improved);
    EXPECT_TRUE(SharedDraft::open(model_, folder_ / "draft"));
  }
  {
    Trainer resumed = unwrap(create(open_model("ragged", "4", {.threads = 1}), {.shared_layers = 1}));
    unwrap(resumed.restore(checkpoint_));
    for (int reports = 0; resumed.status().steps < 10; ++reports) {
      int left = reports % 5;
      const Result<TrainingStatus> status = resumed.step([&](double /*done*/) { return left-- > 0; });
      ASSERT_TRUE(status || status.error().code() == ErrorCode::kCancelled);
      if (reports % 3 == 0) resumed.pause();
    }
    EXPECT_TRUE(file_after(resumed, 10) == late);
  }
  EXPECT_TRUE(throws([&] { unwrap(unwrap(create(model_, {.shared_layers = 0})).restore(checkpoint_)); },
                     ErrorCode::kInvalidArgument, "shape"));
}

TEST_F(DraftTrainer, KeepsItsWeightsWhenMoreRepliesAreRecorded) {
  {
    Trainer first = unwrap(create(model_));
    file_after(first, 8);
    unwrap(first.save(checkpoint_));
  }
  const TrainedFile earlier = written_;
  EXPECT_TRUE(
      throws([&] { unwrap(create(model_, {.tokens = 9000}, [](double done) { return done < 0.5; })); },
             ErrorCode::kCancelled, "recording"));
  Trainer second = unwrap(create(model_, {.tokens = 9000}, [](double done) { return done >= 0.5; }));
  unwrap(second.restore(checkpoint_));
  EXPECT_EQ(second.status().steps, 8);
  // It replaces its own earlier file, whose losses are of fewer held-out replies.
  const TrainedFile later = unwrap(second.write(folder_ / "draft"));
  EXPECT_NE(later.held_out_before, earlier.held_out_before);
  EXPECT_TRUE(later.improved);
}

TEST_F(DraftTrainer, RefusesTooSmallABudgetBeforeRecordingAndRunsInTheOneThatItNames) {
  const Model model = open_model("ragged", "4");
  unwrap(model.set_memory(unwrap(model.estimate_memory({})).least + 1_MB));
  const Result<Trainer> refused = create(model);
  EXPECT_FALSE(std::filesystem::exists(folder_ / "replies/replies-00000"));
  unwrap(model.set_memory(required_budget(refused)));
  Trainer trainer = unwrap(create(model));
  file_after(trainer, 2);
  EXPECT_FALSE(logits_after(model, std::vector<Token>{1, 2, 3}).empty());
}

TEST(DraftTraining, RecordingResumesWithNewPromptsAndRefusesOtherFiles) {
  DraftSetup setup("4");
  train::ReplyDataset again(setup.engine, setup.folder.path(), {1, 2});
  EXPECT_EQ(again.tokens(), setup.replies.tokens());
  record_replies(setup.model, again, 30);
  EXPECT_GE(again.exchanges().back().request, setup.replies.next_request());
  const Model tiny = open_model("tiny", "4");
  const auto open = [&](const Model& model) {
    return train::ReplyDataset(engine_of(model), setup.folder.path(), {2});
  };
  EXPECT_TRUE(throws([&] { open(tiny); }, ErrorCode::kWrongModel, "another model"));
  std::filesystem::resize_file(setup.folder / "replies-00001", 1000);
  EXPECT_TRUE(throws([&] { open(setup.model); }, ErrorCode::kDamaged, "replies-00001"));
}

TEST(DraftTraining, PromptsAreValidUtf8WhateverTheyAreCutFrom) {
  std::string unbroken;
  for (int count = 0; count < 3000; ++count) unbroken += "\u9E2A";
  for (const std::string& text : {unbroken, std::string("{0} {} }{"), std::string(" "), words(900)}) {
    const train::PromptSource prompts({.texts = {text}, .chats = {{{"user", "Q"}, {"assistant", "A"}}}}, 1);
    std::set<std::string> seen;
    for (std::uint32_t number = 0; number < 200; ++number) {
      const std::vector<Message> request = prompts.at(number);
      ASSERT_EQ(request.size(), 1);
      EXPECT_TRUE(text::is_utf8(request[0].content) && request[0].content.size() < 2500);
      EXPECT_EQ(request, prompts.at(number));
      seen.insert(request[0].content);
    }
    EXPECT_GT(seen.size(), 15);
  }
  EXPECT_TRUE(
      throws([] { train::PromptSource({.texts = {""}}, 0); }, ErrorCode::kInvalidArgument, "no request"));
}

}  // namespace
}  // namespace kinglet::testing
