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
  return with_record_locations(files, [&] { return unwrap(Trainer::create(model, files.data, options)); });
}

TrainingFiles sample_best_replies(const Model& model, const std::vector<Request>& requests,
                                  Arguments arguments) {
  // Sample the unmodified distribution. The adapter would learn a sharpened one, and then repeat itself when
  // a low temperature sharpens it again.
  arguments.sampled_reply.temperature = 1;
  arguments.sampled_reply.top_p = 1;
  const RewardModel reward = open_reward(arguments.reward, arguments.model, model).reward;
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Sampling");
  const Stopwatch elapsed;
  const double limit = kSamplingShare * arguments.max_seconds();
  TrainingFiles files;
  for (std::size_t index = 0;
       index < requests.size() && (elapsed.seconds() < limit || files.data.chats.size() < 2); ++index) {
    bar.show(std::max(static_cast<double>(index) / static_cast<double>(requests.size()),
                      elapsed.seconds() / limit));
    const Candidate best = sample_candidates({model, {}}, requests[index], index, arguments, reward).front();
    // Skip the request: a truncated reply would teach the model to stop there, and the runner-up may be poor.
    if (best.finish_reason != FinishReason::kStop) continue;
    files.data.chats.emplace_back(requests[index]).push_back(best.message);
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
      Json& entry = messages.emplace_back(
          Json{{"role", message.role}, {"content", message.content}, {"thinking", message.thinking}});
      for (const ToolCall& call : message.tool_calls)
        entry["tool_calls"].push_back({{"id", call.id}, {"name", call.name}, {"arguments", call.arguments}});
      if (!message.tool_call_id.empty()) entry["tool_call_id"] = message.tool_call_id;
    }
    lines += Json{{"messages", messages}}.dump() + "\n";
  }
  write_file(path, lines);
}

// Rejection sampling: fine-tunes on each request's best-of-N reply. Resuming from a checkpoint needs the same
// replies, so they are saved beside it.
int train_by_rejection_sampling(const Arguments& arguments) {
  const std::optional<std::string>& checkpoint = arguments.checkpoint_file;
  const std::optional<std::string> samples_file =
      checkpoint ? std::optional(*checkpoint + ".winners.jsonl") : std::nullopt;
  check_outputs(arguments, {checkpoint, samples_file, arguments.output});
  const std::vector<Request> requests = read_requests(arguments.data_files, arguments.max_requests);
  const Model model = open_model(arguments.model);
  // A dry run, so that bad options or too small a --memory fail before the slow sampling.
  const std::vector<Message> dummy_chat = {{"user", "?"}, {"assistant", "."}};
  unwrap(Trainer::create(model, {.chats = {dummy_chat, dummy_chat}}, arguments.training));
  const Stopwatch elapsed;
  if (samples_file && !std::filesystem::exists(*checkpoint))
    write_chats(*samples_file, sample_best_replies(model, requests, arguments).data);
  Trainer trainer = create_trainer(
      model,
      samples_file ? read_training_files({*samples_file}) : sample_best_replies(model, requests, arguments),
      arguments.training);
  return train_and_write(trainer, arguments,
                         std::min(elapsed.seconds(), kSamplingShare * arguments.max_seconds()))
      .exit_status;
}

}  // namespace

int run_train_lora(const Arguments& arguments) {
  if (arguments.reward.is_given()) return train_by_rejection_sampling(arguments);
  if (arguments.best_of > 0)
    fail(ErrorCode::kInvalidArgument, "--best-of needs a --reward to pick the best replies");
  check_outputs(arguments, {arguments.checkpoint_file, arguments.output});
  TrainingFiles files = read_training_files(arguments.data_files);
  Trainer trainer = create_trainer(open_model(arguments.model), std::exchange(files, {}), arguments.training);
  return train_and_write(trainer, arguments, 0).exit_status;
}

}  // namespace kinglet::cli
