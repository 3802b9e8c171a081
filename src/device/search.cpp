#include "device/search.h"

#include <algorithm>

#include "base/error.h"
#include "base/small_sort.h"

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

struct TrialStats {
  Trial trial;
  std::vector<double> rates{};  // tokens a second, sorted
  PhaseTraffic traffic{};       // of any one trial
  double joules = 0;            // per token

  double rate() const {
    return rates.empty() ? 0 : (rates[rates.size() / 2] + rates[(rates.size() - 1) / 2]) / 2;
  }
};

double best_rate(const std::vector<TrialStats>& entries) {
  return std::ranges::max(entries, {}, &TrialStats::rate).rate();
}

// Runs rounds of trials, and keeps the entries that might be within kMinSpeed of the best.
void race(TuningTarget& target, std::vector<TrialStats>& entries, double deadline) {
  for (int round = 0; round < kMaxRounds && (round < 5 || entries.size() > 1); ++round) {
    const double began = target.seconds_so_far();
    for (TrialStats& entry : entries) {
      const double left = deadline - target.seconds_so_far();
      if (left <= 0) return;
      const double best = best_rate(entries);
      const double timeout = best > 0 ? 2 * entry.trial.tokens / best : left;
      const std::optional<PhaseTraffic> traffic = target.run(entry.trial, std::min(left, timeout));
      if (!traffic && left <= timeout) return;
      if (traffic) entry.traffic = *traffic;
      const double rate = traffic ? static_cast<double>(traffic->tokens) / traffic->seconds : 0;
      entry.rates.insert(std::ranges::upper_bound(entry.rates, rate), rate);
    }
    // A few trials may all be noisy, so at first only an entry's best rate counts, and only if time is short.
    const double best = best_rate(entries);
    const double now = target.seconds_so_far();
    const bool is_short_of_time = round >= 1 && deadline - now < 4 * (now - began);
    std::erase_if(entries, [&](const TrialStats& entry) {
      return ((is_short_of_time || round >= 4) && entry.rates.back() < 0.7 * best) ||
             (round >= 8 && entry.rate() < 0.85 * best);
    });
  }
}

// Slower cores of a chip draw less power.
double modeled_joules(const TrialStats& entry) {
  PhaseTraffic traffic = entry.traffic;
  const auto tokens = static_cast<double>(traffic.tokens);
  const Candidate& candidate = entry.trial.candidate;
  traffic.thread_seconds = tokens / entry.rate() * candidate.placement.threads * candidate.core_speed;
  return EnergyModel().joules(traffic) / tokens;
}

// `meter_seconds` is the time available for energy measurements.
TrialStats choose(TuningTarget& target, std::vector<TrialStats> entries, TuneGoal goal,
                  double meter_seconds) {
  const double best = best_rate(entries);
  if (goal == TuneGoal::kSpeed || best == 0) return std::ranges::max(entries, {}, &TrialStats::rate);
  std::erase_if(entries, [&](const TrialStats& entry) { return entry.rate() < kMinSpeed * best; });
  for (TrialStats& entry : entries) entry.joules = modeled_joules(entry);
  insertion_sort(entries, &TrialStats::joules);
  if (entries.size() > kMaxMetered) entries.erase(entries.begin() + kMaxMetered, entries.end());
  // A measurement may overrun by two trials.
  const double seconds_each =
      meter_seconds / static_cast<double>(entries.size()) - 2 * entries[0].trial.tokens / (kMinSpeed * best);
  if (entries.size() == 1 || seconds_each <= 0) return entries[0];
  for (TrialStats& entry : entries) {
    const std::optional<double> joules = target.joules_per_token(entry.trial, seconds_each);
    if (!joules) return entries[0];
    entry.joules = *joules;
  }
  return std::ranges::min(entries, {}, &TrialStats::joules);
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
      insertion_sort(placement.cpus);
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
  int max_count = 1;
  for (const Candidate& candidate : candidates) max_count = std::max(max_count, candidate.placement.threads);
  return max_count;
}

SearchResult search(TuningTarget& target, const std::vector<Candidate>& candidates,
                    const TuneOptions& options) {
  const bool uses_meter = options.goal == TuneGoal::kEnergy && options.meter;
  // The most promising candidates go first, in case the time runs out.
  const auto stage = [&](Phase phase, int tokens, int likeliest_threads, double share) {
    std::vector<TrialStats> entries;
    entries.reserve(candidates.size());
    for (const Candidate& candidate : candidates) entries.push_back({{phase, candidate, tokens}});
    insertion_sort(entries, [&](const TrialStats& entry) {
      const Candidate& candidate = entry.trial.candidate;
      return std::pair(std::abs(candidate.placement.threads - likeliest_threads), -candidate.core_speed);
    });
    const double now = target.seconds_so_far();
    const double seconds = share * (options.seconds - now);
    race(target, entries, now + (uses_meter ? seconds / 2 : seconds));
    if (best_rate(entries) == 0)
      fail(ErrorCode::kInvalidArgument, "{} seconds are too few to tune this model here. Allow more.",
           options.seconds);
    return choose(target, entries, options.goal, uses_meter ? now + seconds - target.seconds_so_far() : 0);
  };
  const TrialStats decoding = stage(Phase::kDecoding, kSearchDecodeTokens, 3, 0.36);
  const TrialStats prompt = stage(Phase::kPrefill, kShortPrompt, 6, 0.5);

  const bool has_time = (options.seconds - target.seconds_so_far()) * prompt.rate() > 12 * kLongPrompt;
  std::vector<TrialStats> entries;
  for (int chunk = runtime::kPassRows; chunk >= kShortPrompt; chunk /= 2)
    entries.push_back(
        {{Phase::kPrefill, prompt.trial.candidate, has_time ? kLongPrompt : runtime::kPassRows, chunk}});
  race(target, entries, options.seconds);
  const TrialStats chunked = choose(target, entries, options.goal, 0);
  return {{decoding.trial.candidate.placement, prompt.trial.candidate.placement, chunked.trial.prompt_chunk},
          decoding.rate(),
          chunked.rate() > 0 ? chunked.rate() : prompt.rate()};
}

}  // namespace kinglet::device
