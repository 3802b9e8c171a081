#include "device/search.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::device {
namespace {

using runtime::Phase;

constexpr int kMaxThreads = 32;
constexpr int kSearchDecodeTokens = 6;
constexpr int kShortPrompt = 64;
constexpr int kLongPrompt = 512;
constexpr int kMaxRounds = 40;
constexpr double kMinSpeed = 0.92;  // of the best, where energy is the goal
constexpr std::size_t kMaxMetered = 3;

struct Runner {
  Trial trial;
  std::vector<double> rates{};  // tokens a second, sorted
  PhaseTraffic traffic{};       // of any one trial
  double joules = 0;            // per token

  double rate() const {
    return rates.empty() ? 0 : (rates[rates.size() / 2] + rates[(rates.size() - 1) / 2]) / 2;
  }
};

double best_rate(const std::vector<Runner>& runners) {
  return std::ranges::max(runners, {}, &Runner::rate).rate();
}

// Runs rounds of trials, and keeps the entries that might be within kMinSpeed of the best.
void race(TuningTarget& subject, std::vector<Runner>& runners, double deadline) {
  for (int round = 0; round < kMaxRounds && (round < 5 || runners.size() > 1); ++round) {
    const double began = subject.seconds_so_far();
    for (Runner& runner : runners) {
      const double left = deadline - subject.seconds_so_far();
      if (left <= 0) return;
      const double best = best_rate(runners);
      const double patience = best > 0 ? 2 * runner.trial.tokens / best : left;
      const std::optional<PhaseTraffic> traffic = subject.run(runner.trial, std::min(left, patience));
      if (!traffic && left <= patience) return;
      if (traffic) runner.traffic = *traffic;
      const double rate = traffic ? static_cast<double>(traffic->tokens) / traffic->seconds : 0;
      runner.rates.insert(std::ranges::upper_bound(runner.rates, rate), rate);
    }
    // A few trials may all be noisy, so at first only an entry's best rate counts, and only if time is short.
    const double best = best_rate(runners);
    const double now = subject.seconds_so_far();
    const bool is_pressed = round >= 1 && deadline - now < 4 * (now - began);
    std::erase_if(runners, [&](const Runner& runner) {
      return ((is_pressed || round >= 4) && runner.rates.back() < 0.7 * best) ||
             (round >= 8 && runner.rate() < 0.85 * best);
    });
  }
}

// Slower cores of a chip draw less power.
double modelled_joules(const Runner& runner) {
  PhaseTraffic traffic = runner.traffic;
  const auto tokens = static_cast<double>(traffic.tokens);
  const Candidate& candidate = runner.trial.candidate;
  traffic.thread_seconds = tokens / runner.rate() * candidate.placement.threads * candidate.core_speed;
  return EnergyModel().joules(traffic) / tokens;
}

// `meter_seconds` is the time available for energy measurements.
Runner choose(TuningTarget& subject, std::vector<Runner> runners, TuneGoal goal, double metering) {
  const double best = best_rate(runners);
  if (goal == TuneGoal::kSpeed || best == 0) return std::ranges::max(runners, {}, &Runner::rate);
  std::erase_if(runners, [&](const Runner& runner) { return runner.rate() < kMinSpeed * best; });
  for (Runner& runner : runners) runner.joules = modelled_joules(runner);
  std::ranges::sort(runners, {}, &Runner::joules);
  if (runners.size() > kMaxMetered) runners.erase(runners.begin() + kMaxMetered, runners.end());
  // A measurement may overrun by two trials.
  const double each =
      metering / static_cast<double>(runners.size()) - 2 * runners[0].trial.tokens / (kMinSpeed * best);
  if (runners.size() == 1 || each <= 0) return runners[0];
  for (Runner& runner : runners) {
    const std::optional<double> joules = subject.joules_per_token(runner.trial, each);
    if (!joules) return runners[0];
    runner.joules = *joules;
  }
  return std::ranges::min(runners, {}, &Runner::joules);
}

}  // namespace

std::vector<Candidate> candidates_for(const std::vector<Cluster>& clusters) {
  std::vector<Candidate> candidates;
  for (std::size_t first = 0; first < clusters.size() && !clusters[first].is_little; ++first) {
    runtime::Placement placement = {0};
    double speeds = 0;
    for (const Cluster& cluster : std::span(clusters).subspan(first)) {
      if (clusters.size() > 1)
        placement.cpus.insert(placement.cpus.end(), cluster.cpus.begin(), cluster.cpus.end());
      std::ranges::sort(placement.cpus);
      for (int core = 1; core <= cluster.count && placement.threads < kMaxThreads; ++core) {
        const int threads = ++placement.threads;
        speeds += cluster.speed;
        const bool is_worth_trying = cluster.is_little
                                         ? first == 0 && core == cluster.count
                                         : threads <= 6 || threads % 4 == 0 || core == cluster.count;
        if (is_worth_trying) candidates.push_back({placement, speeds / threads});
      }
    }
  }
  return candidates;
}

int max_threads(const std::vector<Candidate>& candidates) {
  int most = 1;
  for (const Candidate& candidate : candidates) most = std::max(most, candidate.placement.threads);
  return most;
}

SearchResult search(TuningTarget& subject, const std::vector<Candidate>& candidates,
                    const TuneOptions& options) {
  const bool meters = options.goal == TuneGoal::kEnergy && options.meter;
  // The most promising candidates go first, in case the time runs out.
  const auto stage = [&](Phase phase, int tokens, int likeliest_threads, double share) {
    std::vector<Runner> runners;
    runners.reserve(candidates.size());
    for (const Candidate& candidate : candidates) runners.push_back({{phase, candidate, tokens}});
    std::ranges::sort(runners, {}, [&](const Runner& runner) {
      const Candidate& candidate = runner.trial.candidate;
      return std::pair(std::abs(candidate.placement.threads - likeliest_threads), -candidate.core_speed);
    });
    const double now = subject.seconds_so_far();
    const double seconds = share * (options.seconds - now);
    race(subject, runners, now + (meters ? seconds / 2 : seconds));
    if (best_rate(runners) == 0)
      fail(ErrorCode::kInvalidArgument, "{} seconds are too few to tune this model here. Allow more.",
           options.seconds);
    return choose(subject, runners, options.goal, meters ? now + seconds - subject.seconds_so_far() : 0);
  };
  const Runner decoding = stage(Phase::kDecoding, kSearchDecodeTokens, 3, 0.36);
  const Runner prompt = stage(Phase::kPrompt, kShortPrompt, 6, 0.5);

  const bool has_time = (options.seconds - subject.seconds_so_far()) * prompt.rate() > 12 * kLongPrompt;
  std::vector<Runner> runners;
  for (int chunk = runtime::kPassRows; chunk >= kShortPrompt; chunk /= 2)
    runners.push_back(
        {{Phase::kPrompt, prompt.trial.candidate, has_time ? kLongPrompt : runtime::kPassRows, chunk}});
  race(subject, runners, options.seconds);
  const Runner chunked = choose(subject, runners, options.goal, 0);
  return {{decoding.trial.candidate.placement, prompt.trial.candidate.placement, chunked.trial.prompt_chunk},
          decoding.rate(),
          chunked.rate() > 0 ? chunked.rate() : prompt.rate()};
}

}  // namespace kinglet::device
