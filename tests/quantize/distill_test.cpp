// Quantization-aware distillation: the KL loss and its gradient, whitening, and whole runs.
#include <numeric>
#include <set>

#include "fidelity.h"
#include "quantize/calibration/windows.h"
#include "quantize/distill/distillation.h"
#include "runtime/access.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

using quantize::Distillation;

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

std::vector<double> probabilities_of(const std::vector<std::vector<float>>& head, const float* hidden) {
  std::vector<double> probabilities;
  probabilities.reserve(head.size());
  for (const std::vector<float>& row : head)
    probabilities.push_back(std::exp(std::inner_product(row.begin(), row.end(), hidden, 0.0)));
  const double total = std::accumulate(probabilities.begin(), probabilities.end(), 0.0);
  for (double& probability : probabilities) probability /= total;
  return probabilities;
}

TEST(KlLoss, AndItsGradientMatchTheDefinition) {
  constexpr int kRows = 260;
  constexpr int kWidth = 42;
  const Model teacher = open_model("ragged", "f32");
  for (const auto& [bits, error] : {std::pair("f32", 1e-4), std::pair("4", 0.03)}) {
    const Model student = open_model("ragged", bits);
    std::vector<float> student_hidden = normal_floats(kRows * kWidth, 1);
    std::vector<float> teacher_hidden = normal_floats(student_hidden.size(), 2);
    std::vector<float> gradient(student_hidden.size());
    const double loss =
        quantize::KlLoss(compute_context_of(student, kRows), compute_context_of(teacher, kRows))
            .measure(kRows, {student_hidden.data(), kWidth}, {teacher_hidden.data(), kWidth},
                     {gradient.data(), kWidth});
    const auto student_head = head_of(student);
    const auto teacher_head = head_of(teacher);
    double expected_loss = 0;
    std::vector<float> expected(student_hidden.size());
    for (std::size_t first = 0; first < student_hidden.size(); first += kWidth) {
      const std::vector<double> student_probs = probabilities_of(student_head, &student_hidden[first]);
      const std::vector<double> teacher_probs = probabilities_of(teacher_head, &teacher_hidden[first]);
      for (std::size_t token = 0; token < student_probs.size(); ++token) {
        expected_loss += teacher_probs[token] * std::log(teacher_probs[token] / student_probs[token]);
        for (int i = 0; i < kWidth; ++i)
          expected[first + i] +=
              static_cast<float>(student_probs[token] - teacher_probs[token]) * student_head[token][i];
      }
    }
    EXPECT_NEAR(loss / expected_loss, 1, error) << bits;
    EXPECT_LT(relative_error(gradient, expected), error) << bits;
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
  // Cancels the run after `steps_allowed` steps.
  Model distill(const Model& student, const Model& teacher, const quantize::DistillOptions& options,
                int steps_allowed = INT_MAX) {
    const quantize::SourceWeights floats(engine_of(exact_));
    quantize::WorkFolder work(output_);
    Distillation run(engine_of(student), engine_of(teacher), &floats,
                     train::read_corpus(engine_of(student), {.texts = {sample_text(4000, 1)}}, 96), options,
                     work);
    run.run([&](double /*done*/) {
      if (--steps_allowed < 0) fail(ErrorCode::kCancelled, "enough");
    });
    progress_ = run.progress();
    format::ContainerWriter out(output_, format::kModelFile);
    run.write_best(out);
    format::write_description(out, engine_of(student).description());
    out.commit();
    work.remove();
    return unwrap(Model::open(output_));
  }

  static std::uint64_t identity(const Model& model) { return engine_of(model).file().fingerprint(); }

  ModelCopy copy_{"ragged"};
  Model exact_ = copy_.open();
  TempFolder folder_;
  std::filesystem::path output_ = folder_ / "distilled.kinglet";
  Distillation::Progress progress_;
};

TEST_F(Distilling, LowersEachBitWidthsKlOnUnseenTextAtTheSameSize) {
  for (const char* bits : {"4", "5", "6"}) {
    const Model student = copy_.open({.bits = bits});
    const Model after = distill(student, exact_, {.steps = 60, .rate = 5});
    EXPECT_LT(progress_.best_kl, 0.8 * progress_.initial_kl) << bits;
    EXPECT_NEAR(kl_on_sample(after, exact_) / kl_on_sample(student, exact_),
                progress_.best_kl / progress_.initial_kl, 0.15)
        << bits;
    EXPECT_EQ(after.info().file_bytes, student.info().file_bytes);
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
  EXPECT_EQ(identity(distill(student, exact_, {.steps = 5, .rate = 1000})), identity(student));
  EXPECT_EQ(progress_.best_step, 0);
}

TEST_F(Distilling, KeepsTheBestStudentIfTheLossOverflows) {
  const Model student = copy_.open({.bits = "4"});
  EXPECT_EQ(identity(distill(student, exact_, {.steps = 20, .rate = INFINITY})), identity(student));
  EXPECT_TRUE(progress_.has_diverged);
  EXPECT_LT(progress_.step, 20);
}

TEST_F(Distilling, ResumesWhereItStoppedWithAnyThreads) {
  const quantize::DistillOptions options = {.steps = 30, .rate = 5};
  unwrap(copy_.pack({.bits = "4"}));
  const auto student = [&](int threads) { return unwrap(Model::open(copy_.output(), {.threads = threads})); };
  const std::uint64_t expected = identity(distill(student(1), exact_, options));
  EXPECT_NE(expected, identity(student(1)));
  EXPECT_TRUE(throws([&] { distill(student(3), exact_, options, 20); }, ErrorCode::kCancelled, "enough"));
  EXPECT_EQ(identity(distill(student(2), exact_, options, 10)), expected);
}

TEST_F(Distilling, RefusesFloatsAndAnotherVocabulary) {
  const Model other = open_model("tiny", "4");
  EXPECT_TRUE(throws([&] { Distillation::check(engine_of(exact_), engine_of(exact_)); },
                     ErrorCode::kInvalidArgument, "f32"));
  EXPECT_TRUE(throws([&] { Distillation::check(engine_of(other), engine_of(exact_)); },
                     ErrorCode::kInvalidArgument, "another vocabulary"));
}

}  // namespace
}  // namespace kinglet::testing
