// Quantization-aware distillation: the KL loss and its gradient, whitening, and whole runs.
#include <numeric>
#include <set>

#include "fidelity.h"
#include "quantize/calibration/windows.h"
#include "quantize/distill/kl_loss.h"
#include "quantize/distill/whitener.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "support/numbers.h"
#include "train/batch_schedule.h"

namespace kinglet::testing {
namespace {

runtime::Engine& engine_of(const Model& model) { return *runtime::Access::engine(model); }

train::ComputeContext compute_context_of(const Model& model, int capacity) {
  runtime::Engine& engine = engine_of(model);
  return {engine.cpu_path(), engine.graph(), engine.weights(), engine.runner().workers(), 1, capacity};
}

std::vector<std::vector<float>> head_of(const Model& model) {
  const runtime::Engine& engine = engine_of(model);
  const tensor::Matrix& head = engine.weights()[engine.graph().head()].matrix;
  std::vector rows(head.rows, std::vector<float>(head.columns));
  for (int row = 0; row < head.rows; ++row) tensor::read_row(engine.cpu_path(), head, row, rows[row]);
  return rows;
}

struct Softmax {
  std::vector<double> probabilities;
  std::vector<double> derivatives;  // of the soft cap
};

Softmax softmax_of(const std::vector<std::vector<float>>& head, double cap, const float* hidden) {
  Softmax softmax;
  for (const std::vector<float>& row : head) {
    const double logit = std::inner_product(row.begin(), row.end(), hidden, 0.0);
    softmax.probabilities.push_back(std::exp(cap > 0 ? cap * std::tanh(logit / cap) : logit));
    softmax.derivatives.push_back(cap > 0 ? std::pow(std::cosh(logit / cap), -2) : 1);
  }
  const double total = std::accumulate(softmax.probabilities.begin(), softmax.probabilities.end(), 0.0);
  for (double& probability : softmax.probabilities) probability /= total;
  return softmax;
}

TEST(KlLoss, AndItsGradientMatchTheDefinition) {
  constexpr int kRows = 260;
  for (const auto& [name, bits, cap, error] :
       {std::tuple("ragged", "f32", 0, 1e-4), {"ragged", "4", 0, 0.03}, {"gemma4", "f32", 2, 1e-4}}) {
    const Model teacher = open_model(name, "f32");
    const Model student = open_model(name, bits);
    const std::size_t width = engine_of(student).graph().hidden_size();
    std::vector<float> student_hidden = normal_floats(kRows * width, 1);
    std::vector<float> teacher_hidden = normal_floats(student_hidden.size(), 2);
    std::vector<float> gradient(student_hidden.size());
    const double loss =
        quantize::KlLoss(compute_context_of(student, kRows), compute_context_of(teacher, kRows))
            .measure(kRows, {student_hidden.data(), width}, {teacher_hidden.data(), width},
                     {gradient.data(), width});
    const auto student_head = head_of(student);
    const auto teacher_head = head_of(teacher);
    double expected_loss = 0;
    std::vector<float> expected(student_hidden.size());
    for (std::size_t first = 0; first < student_hidden.size(); first += width) {
      const auto [student_probs, derivatives] = softmax_of(student_head, cap, &student_hidden[first]);
      const std::vector<double> teacher_probs =
          softmax_of(teacher_head, cap, &teacher_hidden[first]).probabilities;
      for (std::size_t token = 0; token < student_probs.size(); ++token) {
        expected_loss += teacher_probs[token] * std::log(teacher_probs[token] / student_probs[token]);
        const auto factor =
            static_cast<float>((student_probs[token] - teacher_probs[token]) * derivatives[token]);
        for (std::size_t i = 0; i < width; ++i) expected[first + i] += factor * student_head[token][i];
      }
    }
    EXPECT_NEAR(loss / expected_loss, 1, error) << name << bits;
    EXPECT_LT(relative_error(gradient, expected), error) << name << bits;
  }
}

TEST(Whitener, FlattensALargeDirectionAndLeavesSmallOnes) {
  constexpr int kRows = 200;
  constexpr int kWidth = 70;
  const Model model = open_model("tiny", "8");
  quantize::Whitener whitener(kWidth, 0.5F);
  std::vector<float> scratch(kRows * quantize::Whitener::kMaxRank);
  std::vector<float> rows;
  for (unsigned batch = 0; batch < 8; ++batch) {
    rows = normal_floats(kRows * kWidth, batch);
    for (float& value : rows) value += 3;  // a direction with 630 times the others' variance
    whitener.apply(compute_context_of(model, kRows), {rows.data(), kWidth}, kRows,
                   {scratch.data(), quantize::Whitener::kMaxRank}, true);
  }
  const auto count = static_cast<double>(rows.size());
  EXPECT_NEAR(std::accumulate(rows.begin(), rows.end(), 0.0) / count, 1 / std::sqrt(kWidth), 0.04);
  EXPECT_NEAR(std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0) / count, 1, 0.1);
}

TEST(MatchingLayers, SeesAllButWhatIsHeldOut) {
  constexpr int kLength = 8;
  quantize::Windows all(40, std::vector<Token>(kLength));
  for (std::size_t index = 0; index < all.size(); ++index)
    std::ranges::fill(all[index], static_cast<Token>(index));
  const train::Corpus corpus = quantize::corpus_of(all);
  std::multiset<Token> seen;
  for (const std::vector<Token>& window : quantize::sample_training_windows(corpus, kLength, SIZE_MAX))
    seen.insert(window.begin(), window.end());
  for (const train::Batch& batch : train::BatchSchedule(corpus, 2 * kLength, 0, 7).held_out(0))
    seen.insert(batch.tokens.begin(), batch.tokens.end());
  for (const std::vector<Token>& window : all) EXPECT_EQ(seen.count(window.front()), kLength);
  EXPECT_EQ(quantize::sample_training_windows(corpus, kLength, 20).size(), 3);
}

class Distilling : public ::testing::Test {
 protected:
  static Result<Trainer> create(const Model& student, const Model& teacher,
                                const DistillationOptions& options = {}) {
    return Trainer::for_distillation(student, teacher, {.texts = {sample_text(4000, 1)}}, options);
  }

  // Trains to the end, or until a step fails.
  Model finish(Trainer& trainer) {
    for (last_step_ = trainer.status(); last_step_ && !last_step_->finished;) last_step_ = trainer.step();
    std::filesystem::remove(output_);
    written_ = unwrap(trainer.write(output_));
    return unwrap(Model::open(output_));
  }

  Model distill(const Model& student, const Model& teacher, const DistillationOptions& options) {
    Trainer trainer = unwrap(create(student, teacher, options));
    return finish(trainer);
  }

  static std::vector<float> logits(const Model& model) {
    return logits_after(model, std::vector<Token>{5, 6, 7});
  }

  ModelCopy copy_{"ragged"};
  Model exact_ = copy_.open();
  TempFolder folder_;
  std::filesystem::path output_ = folder_ / "distilled.kinglet";
  Result<TrainingStatus> last_step_ = TrainingStatus();
  TrainedFile written_;
};

TEST_F(Distilling, LowersEachBitWidthsKlOnUnseenTextAtTheSameSize) {
  for (const char* bits : {"4", "5", "6"}) {
    const Model student = copy_.open({.bits = bits});
    const Model after = distill(student, exact_, {.steps = 60, .rate = 5});
    EXPECT_LT(written_.held_out_after, 0.8 * written_.held_out_before) << bits;
    EXPECT_NEAR(kl_on_sample(after, exact_) / kl_on_sample(student, exact_),
                written_.held_out_after / written_.held_out_before, 0.15)
        << bits;
    EXPECT_NEAR(after.info().file_bytes, student.info().file_bytes, 320);  // its history and evaluation
    EXPECT_TRUE(after.verify());
  }
}

TEST_F(Distilling, LearnsFromAnotherModel) {
  const Model student = copy_.open({.bits = "8"});
  copy_.edit_tensors([](Tensors& tensors) {
    std::ranges::reverse(tensors.at("model.layers.1.mlp.down_proj.weight").values);
  });
  const Model teacher = copy_.open();
  EXPECT_LT(kl_on_sample(distill(student, teacher, {.steps = 60, .rate = 5}), teacher),
            0.6 * kl_on_sample(student, teacher));
}

TEST_F(Distilling, KeepsTheStudentIfNoStepDoesBetter) {
  const Model student = copy_.open({.bits = "4"});
  EXPECT_EQ(logits(distill(student, exact_, {.steps = 5, .rate = 1000})), logits(student));
  EXPECT_FALSE(written_.improved);
}

TEST_F(Distilling, KeepsTheBestStudentIfTheLossOverflows) {
  const Model student = copy_.open({.bits = "4"});
  EXPECT_EQ(logits(distill(student, exact_, {.steps = 20, .rate = INFINITY})), logits(student));
  EXPECT_TRUE(throws([&] { unwrap(last_step_); }, ErrorCode::kInvalidArgument, "diverged"));
}

TEST_F(Distilling, ResumesBitForBitWithAnyThreadsWhateverPausesAndCancels) {
  const DistillationOptions options = {.steps = 18, .rate = 5};
  unwrap(copy_.pack({.bits = "4"}));
  const auto student = [&](int threads) { return unwrap(Model::open(copy_.output(), {.threads = threads})); };
  const std::vector<float> expected = logits(distill(student(1), exact_, options));
  EXPECT_NE(expected, logits(student(1)));
  Trainer first = unwrap(create(student(3), exact_, options));
  for (int reports = 0; first.status().steps < 10; ++reports) {
    int left = reports % 2 == 0 ? reports % 7 : INT_MAX;
    const Result<TrainingStatus> status = first.step([&](double /*done*/) { return left-- > 0; });
    ASSERT_TRUE(status || status.error().code() == ErrorCode::kCancelled);
    if (reports % 3 == 0) first.pause();
  }
  unwrap(first.save(folder_ / "checkpoint"));
  Trainer second = unwrap(create(student(2), exact_, options));
  unwrap(second.restore(folder_ / "checkpoint"));
  EXPECT_EQ(logits(finish(second)), expected);
  EXPECT_TRUE(throws(
      [&] { unwrap(unwrap(create(student(1), exact_, {.steps = 19})).restore(folder_ / "checkpoint")); },
      ErrorCode::kInvalidArgument, "limits"));
}

TEST_F(Distilling, RunsInTheBudgetThatItsRefusalNames) {
  const Model student = copy_.open({.bits = "4"});
  unwrap(student.set_memory(unwrap(student.estimate_memory({})).least));
  const Result<Trainer> refused = create(student, exact_);
  unwrap(student.set_memory(required_budget(refused)));
  distill(student, exact_, {.steps = 2});
  EXPECT_TRUE(last_step_);
}

TEST_F(Distilling, RefusesFloatsAndAnotherVocabulary) {
  EXPECT_TRUE(throws([&] { unwrap(create(exact_, exact_)); }, ErrorCode::kInvalidArgument, "f32"));
  EXPECT_TRUE(throws([&] { unwrap(create(open_model("tiny", "4"), exact_)); }, ErrorCode::kInvalidArgument,
                     "another vocabulary"));
}

}  // namespace
}  // namespace kinglet::testing
