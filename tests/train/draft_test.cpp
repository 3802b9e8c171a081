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
#include "train/tasks/draft/draft_trainer.h"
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
    return {engine.cpu_path(), shape, replies, 2};
  }

  double loss(Parameters& weights, const train::DraftBatch& batch) {
    network.set_weights(weights);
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
  Parameters weights = Parameters::random_init(setup.shape, 1);
  for (float& weight : weights.values) weight *= weight * weight < 1 ? 2 : 1;
  Parameters gradient(setup.shape);
  setup.loss(weights, batch);
  setup.network.backward(batch, gradient);

  // Along each part's own gradient, with half of its signs flipped and the other half tripled.
  const auto check = [&](std::span<float> part) {
    const std::size_t first = part.data() - gradient.values.data();
    const double length = std::sqrt(std::inner_product(part.begin(), part.end(), part.begin(), 0.0));
    double expected = 0;
    double measured = 0;
    for (const double side : {-1, 1}) {
      Parameters moved = weights;
      for (std::size_t i = 0; i < part.size(); ++i) {
        const double step = side * 0.004 * (i % 2 == 0 ? 3 : -1) * part[i] / length;
        moved.values[first + i] += static_cast<float>(step);
        expected += side * step * part[i];
      }
      measured += side * setup.loss(moved, batch);
    }
    EXPECT_NEAR(measured / expected, 1, 0.03) << first;
  };
  for (int part = 0; part < gradient.matrices(); ++part) {
    const train::MatrixView matrix = gradient.matrix(part);
    check({matrix.data[0], matrix.data[matrix.rows]});
  }
  check(gradient.bias().last(speculative::kGates));
  check(gradient.bias().subspan(setup.shape.hidden, speculative::kPointerSize));

  const Model quantized = open_model("ragged", "8");
  train::Gemm gemm(train::compute_context_of(engine_of(quantized), 256), 1024);
  train::DraftNetwork network(gemm, setup.shape, setup.statistics, setup.replies, 256);
  train::Objective objective(gemm, setup.shape, setup.statistics, setup.replies, 256);
  Parameters quantized_gradient(setup.shape);
  network.set_weights(weights);
  network.forward(batch, 0.1F, 7);
  objective.evaluate(batch, network, true);
  network.backward(batch, quantized_gradient);
  EXPECT_LT(relative_error(quantized_gradient.values, gradient.values), 0.08);
}

// The draft's forward pass has two implementations: one for training batches, one for inference.
TEST(DraftTraining, TheFileDraftsAsTheTrainedNetworkDid) {
  for (const int shared_layers : {0, 1}) {
    DraftSetup setup("8", shared_layers);
    const train::RecordedReply& recorded = setup.replies.exchanges().front();
    std::mt19937_64 random(2);
    const train::DraftBatch batch({recorded}, train::DraftBatch::ChainStart::kAll, random);
    Parameters weights = Parameters::random_init(setup.shape, 1);
    for (float& weight : weights.values) weight *= weight * weight < 1 ? 3 : 1;
    setup.network.set_weights(weights);
    setup.network.forward(batch, 0, 0);
    setup.objective.evaluate(batch, setup.network, false);
    train::export_draft(setup.folder / "draft", setup.engine, setup.gemm, setup.shape, setup.statistics,
                        weights);

    runtime::Sequence sequence(
        runtime::Access::engine(setup.model),
        {.draft = {.shared = unwrap(SharedDraft::open(setup.model, setup.folder / "draft"))}});
    int same = 0;
    for (int row = 0; row < batch.size(); ++row) {
      const train::DraftBatch::DraftToken& target = batch.drafts[row];
      sequence.replace(0, recorded.tokens.first(target.slots()));
      runtime::Scheduler::run(sequence);
      runtime::PassLock lock(setup.engine.runner(), runtime::Phase::kDecoding);
      Token token = 0;
      for (int position = target.slots(); position <= target.position; ++position) {
        sequence.queue(recorded.tokens.subspan(position, 1));
        token = sequence.draft_token(lock).token;
      }
      sequence.keep_draft_tokens(0);
      same += token == setup.objective.predicted(row) ? 1 : 0;
    }
    EXPECT_GT(batch.steps.back().count, 0);
    EXPECT_GT(same, batch.size() * 0.8) << batch.size();
  }
}

TEST(DraftTraining, LearnsAndResumesFromACheckpointBitForBit) {
  DraftSetup setup("4");
  const std::filesystem::path checkpoint = setup.folder / "progress";
  const auto train_to = [&](train::DraftTrainer& trainer, int steps) {
    while (trainer.steps() < steps) trainer.step();
    trainer.write_draft(setup.folder / "draft");
    return read_file(setup.folder / "draft", 10_MB);
  };
  train::DraftTrainer whole(setup.engine, setup.shape, setup.replies, 3);
  const double before = whole.evaluate().loss();
  const std::string early = train_to(whole, 4);
  whole.save(checkpoint);
  const std::string late = train_to(whole, 12);
  EXPECT_NE(early, late);
  EXPECT_LT(whole.evaluate().loss(), before);

  const Model single = open_model("ragged", "4", {.threads = 1});
  const train::ReplyDataset again(engine_of(single), setup.folder.path(), {2});
  train::DraftTrainer resumed(engine_of(single), setup.shape, again, 3);
  resumed.restore(checkpoint);
  EXPECT_TRUE(train_to(resumed, 12) == late);

  setup.shape.shared_layers = 0;
  train::DraftTrainer other(setup.engine, setup.shape, setup.replies, 3);
  EXPECT_TRUE(throws([&] { other.restore(checkpoint); }, ErrorCode::kWrongModel, "another draft"));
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
