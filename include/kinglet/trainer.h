// Trains an adapter on the device, a step at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kinglet/adapter.h"
#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

class Model;

namespace train {
class Run;
}  // namespace train

// All of it is UTF-8 and plain text. About a tenth is held out: never trained on, but used to judge.
struct TrainingData {
  std::vector<std::string> texts{};           // the adapter learns to continue these
  std::vector<std::vector<Message>> chats{};  // and to write these assistant messages, given the others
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

// Losses are in nats for each token that is learnt.
struct TrainingStatus {
  int steps = 0;
  std::uint64_t tokens = 0;  // read in those steps
  double passes = 0;         // over the data
  double loss = 0;           // in the last step
  // The model's own loss, and the lowest with the adapter so far. 0 until they are first measured.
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

// One thread at a time may use it. It takes turns with the model's sessions, a layer at a time, and counts
// against ModelOptions::memory. A call that fails or is cancelled loses nothing, and can be made again.
// A progress callback may call status(), pause() and save(), but must not destroy the trainer.
class Trainer {
 public:
  // Keeps the data's tokens, and not `data`.
  static Result<Trainer> create(const Model& model, const TrainingData& data,
                                const TrainerOptions& options = {}) noexcept;
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Learns from one batch. Some steps, among them the first, also measure the held-out loss.
  Result<TrainingStatus> step(const Progress& progress = {}) noexcept;
  TrainingStatus status() const noexcept;
  // The best adapter so far. It also pauses, and changes nothing that later steps learn.
  Result<TrainedAdapter> result(const Progress& progress = {}) noexcept;

  // Gives the working memory back, to the system and to the budget, until it is next needed.
  void pause() noexcept;
  // A checkpoint. `path` is replaced only once the file is whole. It holds none of the data.
  Result<void> save(const std::filesystem::path& path) const noexcept;
  // Goes on from a checkpoint. It needs the same data, bits and options, except `steps` and `learning_rate`.
  Result<void> restore(const std::filesystem::path& path) noexcept;

 private:
  explicit Trainer(std::unique_ptr<train::Run> run) noexcept;

  std::unique_ptr<train::Run> run_;
};

}  // namespace kinglet
