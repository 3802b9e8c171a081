// Searches for a device's best thread counts, cores and prefill chunk size, by racing: slow candidates drop
// out early. Their trials are interleaved, so that heat and other apps slow them alike.
#pragma once

#include <optional>

#include "base/cores.h"
#include "kinglet/energy.h"
#include "runtime/pass_counters.h"
#include "runtime/settings.h"

namespace kinglet::device {

struct Candidate {
  runtime::Placement placement;
  double core_speed = 1;  // its cores' mean speed, relative to the fastest core
};

// Starting at each cluster that is not a little one, adds more and more cores, from fast to slow.
std::vector<Candidate> candidates_for(const std::vector<Cluster>& clusters);
int max_threads(const std::vector<Candidate>& candidates);

struct Trial {
  runtime::Phase phase;
  Candidate candidate;
  int tokens;
  int prompt_chunk = runtime::kPassRows;
};

// What search() measures: a model on a device.
class TuningTarget {
 public:
  virtual ~TuningTarget() = default;

  virtual double seconds_so_far() const = 0;
  // None if the trial would take longer than `max_seconds`.
  virtual std::optional<PhaseTraffic> run(const Trial& trial, double max_seconds) = 0;
  // Needs a meter. None if the meter is too coarse for so short a time.
  virtual std::optional<double> joules_per_token(const Trial& trial, double seconds) = 0;
};

struct SearchResult {
  runtime::Settings settings;
  double decode_tokens_per_s = 0;
  double prefill_tokens_per_s = 0;
};

SearchResult search(TuningTarget& target, const std::vector<Candidate>& candidates,
                    const TuneOptions& options);

}  // namespace kinglet::device
