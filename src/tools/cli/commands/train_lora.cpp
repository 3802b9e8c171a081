// `kinglet train lora`: fine-tunes a LoRA adapter or a soft prompt on texts and chats or, with --reward, on
// the model's own best-of-N replies.
#include "base/file.h"
#include "base/json_value.h"
#include "base/stopwatch.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/requests.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/training_loop.h"

namespace kinglet::cli {
namespace {

constexpr double kSamplingShare = 0.5;  // of --minutes

Trainer create_trainer(const Model& model, const TrainingFiles& files, const TrainerOptions& options) {
  return naming_records(files, [&] { return unwrap(Trainer::create(model, files.data, options)); });
}

TrainingFiles sample_winners(const Model& model, const std::vector<Request>& requests, Arguments arguments) {
  // Sample the unmodified distribution. The adapter would learn a sharpened one, and then repeat itself when
  // a low temperature sharpens it again.
  arguments.sampled_reply.temperature = 1;
  arguments.sampled_reply.top_p = 1;
  const RewardModel reward = open_reward(arguments.reward, arguments.model, model).reward;
  const CatchInterrupts catching;
  ProgressBar bar("Sampling");
  const Stopwatch began;
  const double limit = kSamplingShare * arguments.seconds_allowed();
  TrainingFiles files;
  for (std::size_t index = 0;
       index < requests.size() && (began.seconds() < limit || files.data.chats.size() < 2); ++index) {
    bar.show(
        std::max(static_cast<double>(index) / static_cast<double>(requests.size()), began.seconds() / limit));
    const Candidate winner = candidates_for({model, {}}, requests[index], index, arguments, reward).front();
    // Skip the request: a truncated reply would teach the model to stop there, and the runner-up may be poor.
    if (winner.finish_reason != FinishReason::kStop) continue;
    files.data.chats.emplace_back(requests[index]).push_back(winner.message);
    files.chat_names.push_back(fmt::format("request {}", index + 1));
  }
  if (files.data.chats.size() < 2) {
    fail(ErrorCode::kInvalidArgument,
         "{} of {} requests had a best reply that ended within --max-tokens, and training needs two. Raise "
         "it, or "
         "give more.",
         files.data.chats.size(), requests.size());
  }
  return files;
}

void write_chats(const std::string& path, const TrainingData& data) {
  std::string lines;
  for (const std::vector<Message>& chat : data.chats) {
    Json messages = Json::array();
    for (const Message& message : chat) {
      Json& own = messages.emplace_back(
          Json{{"role", message.role}, {"content", message.content}, {"thinking", message.thinking}});
      for (const ToolCall& call : message.tool_calls)
        own["tool_calls"].push_back({{"id", call.id}, {"name", call.name}, {"arguments", call.arguments}});
      if (!message.tool_call_id.empty()) own["tool_call_id"] = message.tool_call_id;
    }
    lines += Json{{"messages", messages}}.dump() + "\n";
  }
  write_file(path, lines);
}

// Rejection sampling: fine-tunes on each request's best-of-N reply. Resuming from a checkpoint needs the same
// replies, so they are saved beside it.
int train_on_winners(const Arguments& arguments) {
  const std::optional<std::string>& checkpoint = arguments.checkpoint_file;
  const std::optional<std::string> kept =
      checkpoint ? std::optional(*checkpoint + ".winners.jsonl") : std::nullopt;
  check_outputs(arguments, {checkpoint, kept, arguments.output});
  const std::vector<Request> requests = read_requests(arguments.data_files, arguments.max_requests);
  const Model model = open_model(arguments.model);
  // A dry run, so that bad options or too small a --memory fail before the slow sampling.
  const std::vector<Message> trial = {{"user", "?"}, {"assistant", "."}};
  unwrap(Trainer::create(model, {.chats = {trial, trial}}, arguments.training));
  const Stopwatch began;
  if (kept && !std::filesystem::exists(*checkpoint))
    write_chats(*kept, sample_winners(model, requests, arguments).data);
  Trainer trainer =
      create_trainer(model, kept ? read_training_files({*kept}) : sample_winners(model, requests, arguments),
                     arguments.training);
  return train_and_write(trainer, arguments,
                         std::min(began.seconds(), kSamplingShare * arguments.seconds_allowed()))
      .exit_status;
}

}  // namespace

int run_train_lora(const Arguments& arguments) {
  if (arguments.reward.is_given()) return train_on_winners(arguments);
  if (arguments.best_of > 0)
    fail(ErrorCode::kInvalidArgument, "--best-of needs a --reward to pick the winners");
  check_outputs(arguments, {arguments.checkpoint_file, arguments.output});
  TrainingFiles files = read_training_files(arguments.data_files);
  Trainer trainer = create_trainer(open_model(arguments.model), std::exchange(files, {}), arguments.training);
  return train_and_write(trainer, arguments, 0).exit_status;
}

}  // namespace kinglet::cli
