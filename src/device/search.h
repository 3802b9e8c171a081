// The search for a device's best settings. Candidates take turns, so that heat and other apps slow them
// alike.
#pragma once

#include <optional>

#include "base/cores.h"
#include "kinglet/energy.h"
#include "runtime/pass_counters.h"
#include "runtime/settings.h"

namespace kinglet::device {

struct Candidate {
  runtime::Placement placement;
  double core_speed = 1;  // the mean of its cores', over the fastest's
};

// From each cluster but a little one downwards, with more and more cores.
std::vector<Candidate> candidates_for(const std::vector<Cluster>& clusters);
int max_threads(const std::vector<Candidate>& candidates);

struct Trial {
  runtime::Phase phase;
  Candidate candidate;
  int tokens;
  int prompt_chunk = runtime::kPassRows;
};

// A model on a device.
class TuningTarget {
 public:
  virtual ~TuningTarget() = default;

  virtual double seconds_so_far() const = 0;
  // None if that would take longer.
  virtual std::optional<PhaseTraffic> run(const Trial& trial, double max_seconds) = 0;
  // Only with a meter. None if that is too coarse for so short a time.
  virtual std::optional<double> joules_per_token(const Trial& trial, double seconds) = 0;
};

struct SearchResult {
  runtime::Settings settings;
  double decode_tokens_per_s = 0;
  double prefill_tokens_per_s = 0;
};

SearchResult search(TuningTarget& subject, const std::vector<Candidate>& candidates,
                    const TuneOptions& options);

}  // namespace kinglet::device
