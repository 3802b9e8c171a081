// What a Trainer handle points to.
#pragma once

#include <memory>

#include "runtime/reservation.h"
#include "train/checkpoint.h"
#include "train/lora.h"
#include "train/workspace.h"

namespace kinglet::train {

class Run {
 public:
  Run(const std::shared_ptr<runtime::Engine>& engine, const TrainingData& data,
      const TrainerOptions& options);

  void step(const Progress& progress);
  TrainingStatus status() const;
  TrainedAdapter result(const Progress& progress);
  void pause();
  void save(const std::filesystem::path& path) const { write_checkpoint(path, origin(), state_); }
  void restore(const std::filesystem::path& path);

 private:
  class Busy;

  struct Working {
    explicit Working(const Run& run);

    runtime::Reservation reservation;
    Workspace workspace;
    std::vector<float> spare;  // gradients, or weights to measure
  };

  std::uint64_t lasting_bytes() const;
  std::uint64_t working_bytes() const;
  runtime::Reservation reserve() const;
  Working& working();
  Origin origin() const;

  int steps() const { return state_.optimiser.steps; }
  bool is_finished() const;
  double held_out_loss(const std::vector<float>* weights, Workspace::Report report);
  void check(Workspace::Report report);

  TrainerOptions options_;  // with nothing left to choose
  std::shared_ptr<runtime::Engine> engine_;
  Machine machine_;
  LoraShape shape_;
  Schedule schedule_;
  int check_interval_;
  runtime::Reservation reservation_;
  Checkpoint state_;
  std::unique_ptr<Working> working_;
  bool busy_ = false;
  bool wants_pause_ = false;
};

}  // namespace kinglet::train
