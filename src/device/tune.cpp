// tune(): runs the settings search on a real model and saves the result as a profile. It uses a second
// Engine, so that the app's keeps its settings and counters.
#include <map>

#include "base/progress.h"
#include "base/stopwatch.h"
#include "device/measure.h"
#include "device/search.h"
#include "runtime/access.h"

namespace kinglet {
namespace device {
namespace {

using runtime::Engine;
using runtime::Phase;

class ModelTarget final : public TuningTarget {
 public:
  ModelTarget(const Engine& original, int threads, const TuneOptions& options)
      : options_(options), engine_(std::make_shared<Engine>(original, threads)), decoding_(engine_, {}) {}

  double seconds_so_far() const override { return stopwatch_.seconds(); }

  std::optional<PhaseTraffic> run(const Trial& trial, double max_seconds) override {
    Workload& workload = prepare(trial);
    const PhaseTraffic before = workload.traffic();
    const Stopwatch stopwatch;
    const auto is_late = [&] { return stopwatch.seconds() > max_seconds; };
    const int passes = trial.phase == Phase::kDecoding ? trial.tokens : 1;
    for (int pass = 0; pass < passes || workload.is_mid_prefill(); ++pass) {
      notify();
      if (!workload.pass(is_late)) return std::nullopt;
    }
    return workload.traffic().since(before);
  }

  // Includes the idle power, which a quicker token saves too.
  std::optional<double> joules_per_token(const Trial& trial, double seconds) override {
    const Measurement measurement =
        measure_workload(prepare(trial), options_.meter.get(), seconds, [this] { notify(); });
    return measurement.joules > 0 ? std::optional(measurement.per_token(0.0).joules) : std::nullopt;
  }

 private:
  void notify() const {
    report_progress(options_.progress, std::min(seconds_so_far() / options_.seconds, 1.0), "tuning");
  }

  Workload& prepare(const Trial& trial) {
    engine_->runner().apply_settings(
        {trial.candidate.placement, trial.candidate.placement, trial.prompt_chunk});
    Workload& workload =
        trial.phase == Phase::kDecoding
            ? decoding_
            : prompts_.try_emplace(trial.tokens, engine_, Workload::Shape{Phase::kPrefill, trial.tokens})
                  .first->second;
    workload.restart();
    return workload;
  }

  const TuneOptions& options_;
  Stopwatch stopwatch_;
  std::shared_ptr<Engine> engine_;
  Workload decoding_;
  std::map<int, Workload> prompts_;
};

}  // namespace
}  // namespace device

Result<Tuning> tune(const Model& model, const std::filesystem::path& profile,
                    const TuneOptions& options) noexcept {
  return guarded([&] {
    const runtime::Engine& engine = *runtime::Access::engine(model);
    device::check_seconds(options.seconds);
    if (options.goal != TuneGoal::kSpeed && options.goal != TuneGoal::kEnergy)
      fail(ErrorCode::kInvalidArgument, "the goal is {}, which means nothing",
           static_cast<int>(options.goal));
    if (profile.empty()) fail(ErrorCode::kInvalidArgument, "the profile's path is empty");
    // Fails before the long search if the profile could not be saved.
    std::ignore = AtomicFile(profile);
    runtime::read_profile(profile, {});

    const std::vector<device::Candidate> candidates = device::candidates_for(clusters());
    device::ModelTarget target(engine, device::max_threads(candidates), options);
    const auto [settings, decode_rate, prefill_rate] = device::search(target, candidates, options);
    runtime::write_profile(profile, runtime::profile_key(engine.info()), settings);
    return Tuning{settings.decoding.threads, settings.prompt.threads, settings.prompt_chunk, decode_rate,
                  prefill_rate};
  });
}

}  // namespace kinglet
