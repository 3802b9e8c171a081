// A reward model's verdicts on pairs, which a file can keep, since a teacher's take long.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kinglet/reward.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

// For each pair, the chosen reply's score less the other's. `file` is saved to along the way and at Ctrl-C,
// and what it has from the same reward model is not scored again.
std::vector<double> margins_of(const RewardModel& reward, std::span<const Preference> preferences,
                               const std::optional<std::string>& file);

// Adds to such a file the margins that are known without scoring, by their places in `preferences`.
void keep_margins(const RewardModel& reward, std::span<const Preference> preferences,
                  const std::map<std::size_t, double>& margins, const std::string& file);

}  // namespace kinglet::cli
