// Reward margins on preference pairs, cached in a file because scoring with a teacher is slow.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kinglet/reward.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

// For each pair, the chosen reply's score minus the rejected one's. `file` is saved periodically and at
// Ctrl-C, and pairs that it holds from the same reward model are not scored again.
std::vector<double> margins_of(const RewardModel& reward, std::span<const Preference> preferences,
                               const std::optional<std::string>& file);

// Adds already known margins to such a file. `margins` is keyed by index into `preferences`.
void save_margins(const RewardModel& reward, std::span<const Preference> preferences,
                  const std::map<std::size_t, double>& margins, const std::string& file);

}  // namespace kinglet::cli
