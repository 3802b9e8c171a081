#include "tools/cli/data/requests.h"

#include <set>

#include "base/error.h"
#include "base/sample_evenly.h"
#include "base/sampling_options.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli {

std::vector<Request> read_requests(const std::vector<std::string>& paths, std::size_t max_count) {
  TrainingData data = read_training_files(paths, RecordKind::kRequests).data;
  if (!data.texts.empty() || data.chats.empty())
    fail(ErrorCode::kInvalidArgument,
         R"(--data must hold only requests to answer, such as lines with a "prompt")");
  std::set<std::vector<std::string>> seen;
  std::vector<Request> all;
  for (Request& request : data.chats) {
    std::vector<std::string> texts;
    for (const Message& message : request) texts.push_back(message.content);
    if (seen.insert(std::move(texts)).second) all.push_back(std::move(request));
  }
  return sample_evenly(std::move(all), max_count);
}

std::vector<Candidate> sample_candidates(const AdaptedModel& opened, const Request& request,
                                         std::size_t index, const Arguments& arguments,
                                         const std::optional<RewardModel>& reward) {
  BestOfOptions options = {.reward = reward, .reply = with_defaults(arguments.sampled_reply, Sampling())};
  if (arguments.best_of > 0) options.count = arguments.best_of;
  options.reply.seed = (arguments.training.seed << 32U) + index;
  return with_error_prefix(fmt::format("request {}", index + 1), [&] {
    Chat chat = unwrap(Chat::create(opened.model, {.session = opened.session}));
    unwrap(chat.set_messages(request));
    return unwrap(chat.best_of(std::nullopt, options, [](double /*done*/) { return !interrupted(); }));
  });
}

}  // namespace kinglet::cli
