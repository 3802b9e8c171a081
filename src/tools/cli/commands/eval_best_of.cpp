// `kinglet eval best-of`: the gain of best-of-N sampling, and of an adapter, over plain sampling, as scored
// by a teacher reward model.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tools/cli/data/requests.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

// The teacher's mean score for each request, and the total of the mean reply lengths.
struct Tally {
  std::vector<double> scores;
  double tokens = 0;

  void add(std::span<const float> judged, std::span<const Candidate> candidates) {
    const auto count = static_cast<double>(judged.size());
    scores.push_back(std::accumulate(judged.begin(), judged.end(), 0.0) / count);
    for (const Candidate& candidate : candidates)
      tokens += static_cast<double>(candidate.tokens.size()) / count;
  }
  double mean_tokens() const { return tokens / static_cast<double>(scores.size()); }
};

std::vector<float> judge(const RewardModel& teacher, const Request& request,
                         std::span<const Candidate> candidates) {
  std::vector<std::string> replies;
  for (const Candidate& candidate : candidates) replies.push_back(candidate.message.content);
  return unwrap(teacher.score(request, replies));
}

}  // namespace

int run_eval_best_of(const Arguments& arguments) {
  if (!arguments.reward.is_given() || !arguments.teacher_request().is_given())
    fail(ErrorCode::kInvalidArgument, "it takes a --reward to pick replies, and a --teacher to judge them");
  const std::vector<Request> requests = read_requests(arguments.data_files, arguments.max_requests);
  const AdaptedModel adapted = open_adapted(arguments.model, arguments.adapters, arguments.session);
  AdaptedModel bare = adapted;
  bare.session.adapters.clear();
  const RewardModel reward = open_reward(arguments.reward, arguments.model, bare.model).reward;
  const RewardModel teacher = open_reward(arguments.teacher_request(), arguments.model, bare.model).reward;

  Tally plain;
  Tally picked;
  Tally ceiling;
  Tally tuned;
  ProgressBar bar("Sampling");
  for (std::size_t index = 0; index < requests.size(); ++index) {
    bar.show(static_cast<double>(index) / static_cast<double>(requests.size()));
    const std::vector<Candidate> candidates = candidates_for(bare, requests[index], index, arguments, reward);
    const std::vector<float> judged = judge(teacher, requests[index], candidates);
    const auto add_one = [&](Tally& tally, std::size_t one) {
      tally.add({&judged[one], 1}, {&candidates[one], 1});
    };
    plain.add(judged, candidates);
    add_one(picked, 0);
    add_one(ceiling, std::ranges::max_element(judged) - judged.begin());
    if (adapted.session.adapters.empty()) continue;
    const std::vector<Candidate> samples =
        candidates_for(adapted, requests[index], index, arguments, std::nullopt);
    tuned.add(judge(teacher, requests[index], samples), samples);
  }
  bar.erase();
  Report report;
  report.add("prompts", requests.size())
      .add("plain_score", eval::mean_of(plain.scores).value)
      .add("plain_tokens", plain.mean_tokens())
      .add("best_of_gain", eval::difference_of(picked.scores, plain.scores))
      .add("best_of_tokens", picked.mean_tokens())
      .add("teacher_gain", eval::difference_of(ceiling.scores, plain.scores));
  if (!tuned.scores.empty())
    report.add("adapter_gain", eval::difference_of(tuned.scores, plain.scores))
        .add("adapter_tokens", tuned.mean_tokens());
  report.print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
