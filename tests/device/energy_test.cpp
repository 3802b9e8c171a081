// Energy per token: fitting the energy model, measuring with a meter, and the survey's reports.
#include <numeric>
#include <random>

#include "base/json_value.h"
#include "base/stopwatch.h"
#include "device/fit.h"
#include "device/measure.h"
#include "support/models.h"
#include "tools/eval/energy_survey.h"

namespace kinglet::testing {
namespace {

using device::ByTerm;
using ::testing::HasSubstr;
using ::testing::Not;

class FakeMeter final : public EnergyMeter {
 public:
  explicit FakeMeter(std::function<double()> read) : read_(std::move(read)) {}
  Result<double> joules() override { return read_(); }

 private:
  std::function<double()> read_;
};

EnergyOptions quick_options(std::function<double()> read = {}) {
  return {
      .meter = read ? std::make_shared<FakeMeter>(std::move(read)) : nullptr, .seconds = 0.01, .prompt = 257};
}

// Three model sizes at three bit widths on one to four threads, for both decoding and prefill.
std::vector<device::Observation> observations(const ByTerm& truth, double noise, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::vector<device::Observation> all;
  for (const double weights : {135e6, 360e6, 1700e6}) {
    for (const double bytes : {0.6 * weights, 0.8 * weights, 1.05 * weights}) {
      for (const double threads : {1, 2, 3, 4}) {
        for (const ByTerm& amounts : {ByTerm{threads * bytes / std::min(threads * 9e9, 18e9), bytes, weights},
                                      ByTerm{weights / 40e9, bytes / 256, weights}})
          all.push_back({amounts, (1 + noise * normal(random)) *
                                      std::inner_product(truth.begin(), truth.end(), amounts.begin(), 0.0)});
      }
    }
  }
  return all;
}

TEST(EnergyFit, RecoversKnownCoefficientsFromNoisyData) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const device::Fit fit = device::fit_energy(observations({0.8, 150e-12, 30e-12}, 0.03, seed)).value();
    EXPECT_NEAR(fit.model.watts_per_thread, 0.8, 0.12);
    EXPECT_NEAR(fit.model.joules_per_byte, 150e-12, 15e-12);
    EXPECT_NEAR(fit.model.joules_per_operation, 30e-12, 3e-12);
    EXPECT_NEAR(fit.error, 0.03, 0.01);
    EXPECT_NEAR(fit.shares[0] + fit.shares[1] + fit.shares[2], 1, 1e-9);
  }
}

TEST(EnergyFit, GivesAllToTheOnlyCauseAndNothingBelowZero) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const device::Fit fit = device::fit_energy(observations({0, 150e-12, 0}, 0.03, seed)).value();
    EXPECT_GE(std::ranges::min(fit.shares), 0);
    EXPECT_GT(fit.shares[device::kBytes], 0.9);
    EXPECT_LT(fit.error_alone[device::kBytes], 0.05);
    EXPECT_GT(fit.error_alone[device::kOperations], 0.5);
  }
}

TEST(EnergyFit, RefusesDataThatCannotTellTheTermsApart) {
  const auto all = observations({1, 1e-10, 1e-11}, 0.01, 1);
  EXPECT_FALSE(device::fit_energy(std::span(all).first(3)));
  EXPECT_FALSE(device::fit_energy(std::vector{all[0], all[1], all[0], all[1], all[0]}));
}

TEST(Energy, AMeterGivesEachPhaseItsOwnJoules) {
  const Model model = open_model("tiny", "8");
  const EnergyUse use =
      unwrap(measure_energy(model, quick_options([&] {
                              return 2.0 * static_cast<double>(model.traffic().prompt.tokens) +
                                     7.0 * static_cast<double>(model.traffic().decoding.tokens);
                            })));
  EXPECT_TRUE(use.measured);
  EXPECT_DOUBLE_EQ(use.prompt.joules, 2);
  EXPECT_DOUBLE_EQ(use.decoding.joules, 7);
  EXPECT_EQ(use.idle_watts, 0);
}

TEST(Energy, IdlePowerIsSubtracted) {
  const device::Measurement measurement = {.traffic = {.tokens = 100}, .seconds = 4, .joules = 14};
  EXPECT_DOUBLE_EQ(measurement.per_token(0.5).joules, 0.12);
  const Stopwatch clock;
  FakeMeter steady([&] { return 3 * clock.seconds(); });
  EXPECT_NEAR(device::idle_watts(steady, 0.4), 3, 1.5);
}

TEST(Energy, WithoutAMeterTheModelGivesAnEstimate) {
  const EnergyUse use = unwrap(measure_energy(open_model("tiny", "8"), quick_options()));
  EXPECT_FALSE(use.measured);
  EXPECT_GT(use.decoding.bytes, 20 * use.prompt.bytes);
  EXPECT_GT(use.decoding.joules, 200e-12 * use.decoding.bytes + 10e-12 * use.decoding.operations);
  EXPECT_DOUBLE_EQ(
      (EnergyModel{2, 3, 5}.joules({.weights = {1, 10}, .draft = {100, 0}, .thread_seconds = 1000})), 2353);
}

TEST(Energy, AFaultyMeterOrBadOptionsGiveAnError) {
  const Model model = open_model("tiny", "8");
  const auto with = [&](const EnergyOptions& options) { return measure_energy(model, options); };
  EXPECT_TRUE(fails(with(quick_options([] { return 1.0; })), ErrorCode::kUnsupported, "did not move"));
  EXPECT_TRUE(fails(with(quick_options([left = 1e9]() mutable { return --left; })),
                    ErrorCode::kInvalidArgument, "must only rise"));
  EXPECT_FALSE(with(quick_options([]() -> double { throw std::runtime_error("gone"); })));
  EXPECT_TRUE(fails(with({.seconds = NAN}), ErrorCode::kInvalidArgument, "seconds"));
  EXPECT_TRUE(fails(with({.seconds = 3600, .prompt = 0}), ErrorCode::kInvalidArgument, "prompt"));
  EXPECT_TRUE(fails(with({.seconds = 3600, .progress = [](double) { return false; }}), ErrorCode::kCancelled,
                    "cancelled"));
}

TEST(EnergySurvey, EveryFormSaysWhereItsJoulesComeFrom) {
  eval::EnergySurvey survey;
  for (const auto& [amounts, joules] : observations({0.8, 150e-12, 30e-12}, 0, 1)) {
    const TokenCost cost = {1 / amounts[0], joules, amounts[1], amounts[2]};
    survey.rows.push_back({"a<b>&\xFF\x01.kinglet", {}, {cost, cost}});
    survey.rows.back().info.threads = survey.rows.back().info.prompt_threads = 1;
  }
  for (const std::string& text : {table_of(survey), svg_of(survey)})
    EXPECT_THAT(text, AllOf(HasSubstr("modelled"), Not(HasSubstr("measured"))));
  EXPECT_TRUE(Json::parse(json_of(survey))["fit"].is_null());
  EXPECT_THAT(svg_of(survey), HasSubstr("a&#60;b&#62;&#38;&#65533;&#65533;.kinglet"));

  survey.source.meter = quick_options([] { return 0.0; }).meter;
  for (eval::EnergySurvey::Row& row : survey.rows) row.use.measured = true;
  for (const std::string& text : {table_of(survey), svg_of(survey)})
    EXPECT_THAT(text, AllOf(HasSubstr("measured"), Not(HasSubstr("modelled"))));
  EXPECT_THAT(table_of(survey), HasSubstr("0.8 W a thread + 150 pJ a byte + 30 pJ an operation"));
  EXPECT_NEAR(Json::parse(json_of(survey))["fit"]["joules_per_byte"], 150e-12, 1e-15);
}

}  // namespace
}  // namespace kinglet::testing
