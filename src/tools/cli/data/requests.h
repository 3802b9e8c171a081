// Requests from a data file, and several replies to each.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

using Request = std::vector<Message>;

// Each only once, and at most `most`, evenly spread.
std::vector<Request> read_requests(const std::vector<std::string>& paths, std::size_t most);

// The `index`th request's candidates, which depend on no other request's. Ctrl-C ends it, if that is caught.
std::vector<Candidate> candidates_for(const AdaptedModel& opened, const Request& request, std::size_t index,
                                      const Arguments& arguments, const std::optional<RewardModel>& reward);

}  // namespace kinglet::cli
