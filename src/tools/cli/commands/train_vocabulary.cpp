// `kinglet train vocabulary`: extends the vocabulary with new tokens, and trains their embeddings.
#include "base/error.h"
#include "base/stopwatch.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/cli/training_loop.h"

namespace kinglet::cli {
namespace {

std::vector<std::string> read_texts(const std::vector<std::string>& paths) {
  TrainingData data = read_training_files(paths).data;
  for (std::vector<Message>& chat : data.chats) {
    for (Message& message : chat) data.texts.push_back(std::move(message.content));
  }
  return std::move(data.texts);
}

}  // namespace

int run_train_vocabulary(const Arguments& arguments) {
  check_outputs(arguments, {arguments.checkpoint_file, arguments.output});
  std::vector<std::string> texts = read_texts(arguments.data_files);
  const Model model = open_model(arguments.model);
  VocabularyOptions options = arguments.vocabulary;
  options.steps = arguments.training.steps;
  options.learning_rate = arguments.training.learning_rate;
  options.seed = arguments.training.seed;
  const Stopwatch elapsed;
  Trainer trainer = [&] {
    ProgressBar bar("Finding tokens");
    return unwrap(Trainer::for_vocabulary(model, std::exchange(texts, {}), options, bar.callback()));
  }();
  return train_and_write(trainer, arguments, elapsed.seconds()).exit_status;
}

}  // namespace kinglet::cli
