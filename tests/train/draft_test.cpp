// Training the draft head: recorded hidden states, gradients, export, resuming, and prompt generation.
#include <cmath>
#include <numeric>
#include <set>

#include "base/file.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/sequence.h"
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
struct Classroom {
  explicit Classroom(const std::string& bits, int shared_layers = 1)
      : model(open_unclocked("ragged", bits)),
        shape{42, shared_layers, shared_layers == 0 ? std::vector{1, 2} : std::vector{2}, 200, 64, 72, 2, 2},
        replies(engine, folder.path(), train::depths_to_record(shape, engine.graph())),
        gemm(train::compute_context_of(engine, 256), 1024),
        statistics(recorded_statistics()),
        student(gemm, shape, statistics, replies, 256),
        objective(gemm, shape, statistics, replies, 256) {}

  train::Statistics recorded_statistics() {
    record_replies(model, replies, 150);
    return {engine.cpu_path(), shape, replies, 2};
  }

  double loss(Parameters& weights, const train::DraftBatch& lesson) {
    student.set_weights(weights);
    student.forward(lesson, 0.1F, 7);
    objective.evaluate(lesson, student, true);
    return objective.total_loss();
  }

  train::DraftBatch lesson() const {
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
  train::DraftNetwork student;
  train::Objective objective;
};

TEST(DraftTraining, RecordsTheStatesThatGiveTheTargetsLogits) {
  const Classroom room("f32");
  const train::RecordedReply& exchange = room.replies.exchanges().front();
  const tensor::Matrix& head = room.engine.weights()[room.engine.graph().head()].matrix;
  for (const int token : {0, exchange.reply_start - 2, static_cast<int>(exchange.tokens.size()) - 1}) {
    std::vector<float> state(42);
    std::vector<float> row(42);
    std::vector<float> logits;
    room.replies.read_state(exchange, token, 2, state.data());
    for (int id = 0; id < head.rows; ++id) {
      tensor::read_row(room.engine.cpu_path(), head, id, nullptr, row.data());
      logits.push_back(std::inner_product(row.begin(), row.end(), state.begin(), 0.0F));
    }
    EXPECT_LT(relative_error(logits, logits_after(room.model, exchange.tokens.first(token + 1))), 0.02);
  }
}

TEST(DraftTraining, GradientsMatchFiniteDifferencesAndSurviveEightBits) {
  Classroom room("f32", 0);
  const train::DraftBatch lesson = room.lesson();
  Parameters weights = Parameters::random_init(room.shape, 1);
  for (float& weight : weights.values) weight *= weight * weight < 1 ? 2 : 1;
  Parameters gradient(room.shape);
  room.loss(weights, lesson);
  room.student.backward(lesson, gradient);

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
      measured += side * room.loss(moved, lesson);
    }
    EXPECT_NEAR(measured / expected, 1, 0.03) << first;
  };
  for (int part = 0; part < gradient.matrices(); ++part) {
    const train::MatrixView matrix = gradient.matrix(part);
    check({matrix.data[0], matrix.data[matrix.rows]});
  }
  check(gradient.bias().last(speculative::kGates));
  check(gradient.bias().subspan(room.shape.hidden, speculative::kPointerSize));

  const Model rounded = open_model("ragged", "8");
  train::Gemm gemm(train::compute_context_of(engine_of(rounded), 256), 1024);
  train::DraftNetwork student(gemm, room.shape, room.statistics, room.replies, 256);
  train::Objective objective(gemm, room.shape, room.statistics, room.replies, 256);
  Parameters rough(room.shape);
  student.set_weights(weights);
  student.forward(lesson, 0.1F, 7);
  objective.evaluate(lesson, student, true);
  student.backward(lesson, rough);
  EXPECT_LT(relative_error(rough.values, gradient.values), 0.08);
}

// The draft's forward pass has two implementations: one for training batches, one for inference.
TEST(DraftTraining, TheFileDraftsAsTheTrainedNetworkDid) {
  for (const int shared_layers : {0, 1}) {
    Classroom room("8", shared_layers);
    const train::RecordedReply& exchange = room.replies.exchanges().front();
    std::mt19937_64 random(2);
    const train::DraftBatch lesson({exchange}, train::DraftBatch::ChainStart::kAll, random);
    Parameters weights = Parameters::random_init(room.shape, 1);
    for (float& weight : weights.values) weight *= weight * weight < 1 ? 3 : 1;
    room.student.set_weights(weights);
    room.student.forward(lesson, 0, 0);
    room.objective.evaluate(lesson, room.student, false);
    train::export_draft(room.folder / "draft", room.engine, room.gemm, room.shape, room.statistics, weights);

    runtime::Sequence sequence(
        runtime::Access::engine(room.model),
        {.draft = {.shared = unwrap(SharedDraft::open(room.model, room.folder / "draft"))}});
    int same = 0;
    for (int row = 0; row < lesson.size(); ++row) {
      const train::DraftBatch::DraftToken& place = lesson.drafts[row];
      sequence.replace(0, exchange.tokens.first(place.slots()));
      sequence.run();
      runtime::Engine::PassLock turn(room.engine, runtime::Phase::kDecoding);
      Token token = 0;
      for (int position = place.slots(); position <= place.position; ++position) {
        sequence.queue(exchange.tokens.subspan(position, 1));
        token = sequence.draft_token(turn).token;
      }
      sequence.keep_draft_tokens(0);
      same += token == room.objective.predicted(row) ? 1 : 0;
    }
    EXPECT_GT(lesson.steps.back().count, 0);
    EXPECT_GT(same, lesson.size() * 0.8) << lesson.size();
  }
}

TEST(DraftTraining, LearnsAndResumesFromACheckpointBitForBit) {
  Classroom room("4");
  const std::filesystem::path checkpoint = room.folder / "progress";
  const auto train_to = [&](train::DraftTrainer& course, int steps) {
    while (course.steps() < steps) course.step();
    course.write_draft(room.folder / "draft");
    return read_file(room.folder / "draft", 10_MB);
  };
  train::DraftTrainer whole(room.engine, room.shape, room.replies, 3);
  const double before = whole.evaluate().loss();
  const std::string early = train_to(whole, 4);
  whole.save(checkpoint);
  const std::string late = train_to(whole, 12);
  EXPECT_NE(early, late);
  EXPECT_LT(whole.evaluate().loss(), before);

  const Model single = open_model("ragged", "4", {.threads = 1});
  const train::ReplyDataset again(engine_of(single), room.folder.path(), {2});
  train::DraftTrainer resumed(engine_of(single), room.shape, again, 3);
  resumed.restore(checkpoint);
  EXPECT_TRUE(train_to(resumed, 12) == late);

  room.shape.shared_layers = 0;
  train::DraftTrainer other(room.engine, room.shape, room.replies, 3);
  EXPECT_TRUE(throws([&] { other.restore(checkpoint); }, ErrorCode::kWrongModel, "another draft"));
}

TEST(DraftTraining, RecordingResumesWithNewPromptsAndRefusesOtherFiles) {
  Classroom room("4");
  train::ReplyDataset again(room.engine, room.folder.path(), {1, 2});
  EXPECT_EQ(again.tokens(), room.replies.tokens());
  record_replies(room.model, again, 30);
  EXPECT_GE(again.exchanges().back().request, room.replies.next_request());
  const Model tiny = open_model("tiny", "4");
  const auto open = [&](const Model& model) {
    return train::ReplyDataset(engine_of(model), room.folder.path(), {2});
  };
  EXPECT_TRUE(throws([&] { open(tiny); }, ErrorCode::kWrongModel, "another model"));
  std::filesystem::resize_file(room.folder / "replies-00001", 1000);
  EXPECT_TRUE(throws([&] { open(room.model); }, ErrorCode::kDamaged, "replies-00001"));
}

TEST(DraftTraining, PromptsAreValidUtf8WhateverTheyAreCutFrom) {
  std::string unbroken;
  for (int count = 0; count < 3000; ++count) unbroken += "\u9E2A";
  for (const std::string& text : {unbroken, std::string("{0} {} }{"), std::string(" "), words(900)}) {
    const train::PromptSource requests({.texts = {text}, .chats = {{{"user", "Q"}, {"assistant", "A"}}}}, 1);
    std::set<std::string> seen;
    for (std::uint32_t number = 0; number < 200; ++number) {
      const std::vector<Message> request = requests.at(number);
      ASSERT_EQ(request.size(), 1);
      EXPECT_TRUE(text::is_utf8(request[0].content) && request[0].content.size() < 2500);
      EXPECT_EQ(request, requests.at(number));
      seen.insert(request[0].content);
    }
    EXPECT_GT(seen.size(), 15);
  }
  EXPECT_TRUE(
      throws([] { train::PromptSource({.texts = {""}}, 0); }, ErrorCode::kInvalidArgument, "no request"));
}

}  // namespace
}  // namespace kinglet::testing
