// Reads requests from data files and samples best-of-N candidates for them.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

using Request = std::vector<Message>;

// Drops duplicates, and keeps at most `max_count` requests, evenly spaced.
std::vector<Request> read_requests(const std::vector<std::string>& paths, std::size_t max_count);

// The seed derives from `index`, so results do not depend on other requests. A caught Ctrl-C cancels it.
std::vector<Candidate> sample_candidates(const AdaptedModel& opened, const Request& request,
                                         std::size_t index, const Arguments& arguments,
                                         const std::optional<RewardModel>& reward);

}  // namespace kinglet::cli
