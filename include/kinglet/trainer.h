// Trains an adapter, a vocabulary pack or a reward model on the device, a step at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kinglet/adapter.h"
#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

class Model;

namespace runtime {
struct Access;
}  // namespace runtime

namespace train {
class TrainingRun;
}  // namespace train

// What one training chat has besides its messages.
struct TrainingChatOptions {
  std::vector<Tool> tools{};  // these two are as in ChatOptions
  std::optional<bool> thinking{};
  std::vector<int> masked{};  // the indices of assistant messages that are only context, with no loss
  // Its two messages are a prompt and a completion. They are joined as they stand if the model has no chat
  // template, or the prompt has been through it already.
  bool is_completion = false;
};

// All of it is UTF-8. About a tenth is held out: never trained on, but used to judge. A text that has been
// through the model's chat template is learnt as a chat, and one in another model's template is refused.
struct TrainingData {
  std::vector<std::string> texts{};           // the adapter learns to continue these
  std::vector<std::vector<Message>> chats{};  // and to write these assistant messages, given the others
  std::map<std::size_t, TrainingChatOptions> chat_options{};  // by index in `chats`
};

struct TrainerOptions {
  static constexpr int kAutoRank = 0;  // a third of the square root of the hidden size

  int rank = 4;
  // "attention", "mlp", "all" or the names of layers, with commas between: "q_proj,v_proj".
  std::string placement = "attention";
  int virtual_tokens = 0;   // above 0: tunes a prompt of this many tokens, in place of LoRA
  int batch_tokens = 512;   // in one step, and so the longest sequence. Memory grows with it.
  int steps = 0;            // 0: until the held-out loss stops falling
  float learning_rate = 0;  // 0: one that suits the kind of adapter
  std::uint64_t seed = 0;
};

// Where a new token's rows start. kMean is that of its old pieces. kDistilled goes on from there: in the
// first pass, it learns to leave the model in the state that those pieces do.
enum class VocabularyStart : int { kMean = 0, kDistilled = 1, kRandom = 2 };

struct VocabularyOptions {
  int tokens = 0;  // the most new ones, up to 16,384; 0: all that the text has often enough to learn
  VocabularyStart start = VocabularyStart::kMean;
  bool input_only = false;  // the model reads the new tokens, but goes on writing the old ones
  int steps = 0;            // these three are as in TrainerOptions
  float learning_rate = 0;
  std::uint64_t seed = 0;
};

// Two replies to the same messages, of which the first is the better.
struct Preference {
  std::vector<Message> messages;
  std::string chosen;
  std::string rejected;
  // To learn from a teacher: its score for `chosen` less that for `rejected`, which may be below 0.
  std::optional<float> margin{};
};

struct RewardOptions {
  int layers = 0;  // how many of the model's first layers it runs; 0: half
  int rank = 0;    // of LoRA on those layers; 0: it learns only a head
  std::string placement = "attention";
  int batch_tokens = 1024;  // a request and a reply may have half
  int steps = 0;            // 0: one pass over the pairs, or two with LoRA
  float learning_rate = 0;
  std::uint64_t seed = 0;
};

// Losses are in nats for each token of an adapter, bits for each byte of a vocabulary pack, and nats for each
// pair of a reward model.
struct TrainingStatus {
  int steps = 0;
  std::uint64_t tokens = 0;  // read in those steps
  double passes = 0;         // over the data
  double loss = 0;           // in the last step
  // The model's own loss, and the lowest with what is trained so far. 0 until they are first measured.
  double held_out_before = 0;
  double held_out_best = 0;
  bool finished = false;  // further steps do nothing
};

struct TrainedAdapter {
  Adapter adapter;
  double held_out_before = 0;
  double held_out_after = 0;
  bool improved = false;  // if not, the model is better without the adapter
};

struct TrainedFile {
  double held_out_before = 0;
  double held_out_after = 0;
  bool improved = false;
};

// One thread at a time may use it. It takes turns with the model's sessions, a layer at a time, and counts
// against ModelOptions::memory. A call that fails or is cancelled loses nothing, and can be made again.
// A progress callback may call status(), pause() and save(), but must not destroy the trainer.
class Trainer {
 public:
  // Keeps the data's tokens, and not `data`.
  static Result<Trainer> create(const Model& model, const TrainingData& data,
                                const TrainerOptions& options = {}) noexcept;
  // The model, which must have no pack yet, first writes some text of its own, so as not to lose its old
  // languages.
  static Result<Trainer> for_vocabulary(const Model& model, std::span<const std::string> texts,
                                        const VocabularyOptions& options = {},
                                        const Progress& progress = {}) noexcept;
  static Result<Trainer> for_reward(const Model& model, std::span<const Preference> preferences,
                                    const RewardOptions& options = {}) noexcept;
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Learns from one batch. Some steps, among them the first, also measure the held-out loss.
  Result<TrainingStatus> step(const Progress& progress = {}) noexcept;
  TrainingStatus status() const noexcept;
  // These two give the best so far: as a file of any kind, which replaces `path` only once it is whole, or as
  // an adapter. They also pause, and change nothing that later steps learn. write() fails with
  // ErrorCode::kInvalidArgument where it would replace a better file: another run's that gained more on the
  // same data, or any if this one diverged or did not improve.
  Result<TrainedFile> write(const std::filesystem::path& path, const Progress& progress = {}) noexcept;
  Result<TrainedAdapter> result(const Progress& progress = {}) noexcept;

  // Gives the working memory back, to the system and to the budget, until it is next needed. Under
  // ModelOptions::memory, every call ends with that.
  void pause() noexcept;
  // A checkpoint. `path` is replaced only once the file is whole. It holds no text of the data.
  Result<void> save(const std::filesystem::path& path) const noexcept;
  // Goes on from a checkpoint. It needs the same data, bits and options, except `steps` and `learning_rate`.
  Result<void> restore(const std::filesystem::path& path) noexcept;

 private:
  friend struct runtime::Access;
  explicit Trainer(std::unique_ptr<train::TrainingRun> run) noexcept;

  std::unique_ptr<train::TrainingRun> run_;
};

}  // namespace kinglet
