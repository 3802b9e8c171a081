// Trains an adapter, a vocabulary pack, a reward model, a shared draft or a quantized model on the device, a
// step at a time.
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

// Options for one chat in TrainingData.
struct TrainingChatOptions {
  std::vector<Tool> tools{};  // these two are as in ChatOptions
  std::optional<bool> thinking{};
  std::vector<int> masked{};  // the indices of assistant messages that are only context, with no loss
  // The chat's two messages are a prompt and a completion. They are concatenated unchanged if the model has
  // no chat template, or if the prompt is already formatted with it.
  bool is_completion = false;
};

// All text is UTF-8. About a tenth is held out for validation, and never trained on. A text that is formatted
// with the model's chat template is trained on as a chat, and one in another model's template is rejected.
struct TrainingData {
  std::vector<std::string> texts{};           // the adapter learns to continue these
  std::vector<std::vector<Message>> chats{};  // and to generate these assistant messages, given the others
  std::map<std::size_t, TrainingChatOptions> chat_options{};  // by index in `chats`
};

struct TrainerOptions {
  static constexpr int kAutoRank = 0;  // a third of the square root of the hidden size

  int rank = 4;
  // LoRA's target modules: "attention", "mlp", "all" or a comma-separated list such as "q_proj,v_proj".
  std::string placement = "attention";
  int virtual_tokens = 0;   // above 0: prompt tuning with this many tokens, instead of LoRA
  int batch_tokens = 512;   // per step, and so the longest sequence. Memory grows with it.
  int steps = 0;            // 0: until the held-out loss stops falling
  float learning_rate = 0;  // 0: one that suits the kind of adapter
  std::uint64_t seed = 0;
  // Goes on from this adapter, and keeps what it has learned without its data. Its shape replaces `rank`,
  // `placement` and `virtual_tokens`. A step on texts or chats then takes about twice as long.
  std::optional<Adapter> from{};
  float beta = 0;  // for preferences: how close DPO keeps the model to where it starts; 0: 0.1
};

// How a new token's embeddings are initialized. kMean averages those of the old tokens that it replaces.
// kDistilled starts there and, in the first epoch, learns to match the hidden states that those tokens give.
enum class VocabularyStart : int { kMean = 0, kDistilled = 1, kRandom = 2 };

struct VocabularyOptions {
  int tokens = 0;  // the most new tokens, up to 16,384; 0: all that are frequent enough to learn
  VocabularyStart start = VocabularyStart::kMean;
  bool input_only = false;  // the new tokens are used in input, but never generated
  int steps = 0;            // these three are as in TrainerOptions
  float learning_rate = 0;
  std::uint64_t seed = 0;
};

// Two replies to the same messages, of which `chosen` is the better.
struct Preference {
  std::vector<Message> messages;
  std::string chosen;
  std::string rejected;
  // A reward model's score for `chosen` minus that for `rejected`, which may be negative.
  std::optional<float> margin{};
  // A limit cut the reply off, so an adapter must not learn to end there.
  bool chosen_truncated = false;
  bool rejected_truncated = false;
};

struct RewardOptions {
  int layers = 0;  // how many of the model's first layers it runs; 0: half
  int rank = 0;    // of LoRA on those layers; 0: it learns only a head
  std::string placement = "attention";
  int batch_tokens = 1024;  // a request with its reply may take up half
  int steps = 0;            // 0: one epoch over the pairs, or two with LoRA
  float learning_rate = 0;
  std::uint64_t seed = 0;
};

struct DraftTrainingOptions {
  std::uint64_t tokens =
      500'000;            // of prompts and replies to record, with those that the folder already holds
  int epochs = 4;         // over those tokens
  int shared_layers = 0;  // how many of the model's first layers each draft token runs through
  std::uint64_t seed = 0;
};

// The learning rate decays to 0 at the limit of steps or of seconds, whichever comes first.
struct DistillationOptions {
  int steps = 0;       // 0: two epochs, or up to four if the time is limited
  double seconds = 0;  // spent in steps; 0: no limit
  float rate = 1;      // multiplies the default learning rate
  std::uint64_t seed = 0;
};

// Losses are in nats per token, except in bits per byte for a vocabulary pack and nats per pair for a reward
// model or DPO.
struct TrainingStatus {
  int steps = 0;
  std::uint64_t tokens = 0;  // processed in those steps
  double passes = 0;         // epochs over the data
  double loss = 0;           // in the last step
  // The held-out loss before training, and the lowest so far. 0 until they are first measured.
  double held_out_before = 0;
  double held_out_best = 0;
  bool finished = false;  // further steps do nothing
};

struct TrainedAdapter {
  Adapter adapter;
  double held_out_before = 0;
  double held_out_after = 0;
  bool improved = false;  // if not, the model is better without the adapter, or with TrainerOptions::from
};

struct TrainedFile {
  double held_out_before = 0;
  double held_out_after = 0;
  bool improved = false;
};

// Use a trainer from one thread at a time. It takes turns with the model's sessions, a layer at a time, and
// counts against ModelOptions::memory. A call that fails or is cancelled loses nothing, and can be retried. A
// progress callback may call status(), pause() and save(), but must not destroy the trainer.
class Trainer {
 public:
  // Trains an adapter. The trainer keeps the tokenized data, so `data` need not outlive the call.
  static Result<Trainer> create(const Model& model, const TrainingData& data,
                                const TrainerOptions& options = {}) noexcept;
  // Trains an adapter by direct preference optimization (DPO). The reference is the model without it, or with
  // `options.from`. A request with one reply may take a whole batch.
  static Result<Trainer> for_preferences(const Model& model, std::span<const Preference> preferences,
                                         const TrainerOptions& options = {}) noexcept;
  // Trains a vocabulary pack. The model, which must not have one loaded, first generates some text to train
  // on as well, so that it does not forget its old languages.
  static Result<Trainer> for_vocabulary(const Model& model, std::span<const std::string> texts,
                                        const VocabularyOptions& options = {},
                                        const Progress& progress = {}) noexcept;
  static Result<Trainer> for_reward(const Model& model, std::span<const Preference> preferences,
                                    const RewardOptions& options = {}) noexcept;
  // Trains a shared draft. The model first answers prompts made from `data`, and its replies and hidden
  // states are recorded in `folder`, which is created and serves one trainer at a time. After a cancel, the
  // same call continues the recording.
  static Result<Trainer> for_draft(const Model& model, const TrainingData& data,
                                   const std::filesystem::path& folder,
                                   const DraftTrainingOptions& options = {},
                                   const Progress& progress = {}) noexcept;
  // Trains a copy of a quantized model's weights to lower its KL from `teacher`, which has the same
  // vocabulary. All but the teacher's own file counts against the student's memory.
  static Result<Trainer> for_distillation(const Model& student, const Model& teacher,
                                          const TrainingData& data,
                                          const DistillationOptions& options = {}) noexcept;
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Trains on one batch. Some steps, among them the first, also measure the held-out loss.
  Result<TrainingStatus> step(const Progress& progress = {}) noexcept;
  TrainingStatus status() const noexcept;
  // These two give the best result so far: write() as a file, for any kind of training, and result() as an
  // adapter. They also pause(), and do not affect later steps. write() replaces `path` atomically. It fails
  // with ErrorCode::kInvalidArgument rather than replace a better file: another run's that gained more on the
  // same data, or any file if this run diverged or did not improve.
  Result<TrainedFile> write(const std::filesystem::path& path, const Progress& progress = {}) noexcept;
  Result<TrainedAdapter> result(const Progress& progress = {}) noexcept;

  // Releases the working memory, to the system and to the budget, until it is next needed. If
  // ModelOptions::memory is set, every call does this before it returns.
  void pause() noexcept;
  // Saves a training checkpoint, which holds none of the data's text. `path` is replaced atomically.
  Result<void> save(const std::filesystem::path& path) const noexcept;
  // Resumes from a checkpoint. It needs the same data, bits and options, except `steps` and `learning_rate`.
  // A draft may have more tokens and epochs. Distillation needs the same limits too.
  Result<void> restore(const std::filesystem::path& path) noexcept;

 private:
  friend struct runtime::Access;
  explicit Trainer(std::unique_ptr<train::TrainingRun> run) noexcept;

  std::unique_ptr<train::TrainingRun> run_;
};

}  // namespace kinglet
