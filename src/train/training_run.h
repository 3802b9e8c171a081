// The training loop behind a Trainer handle, for any Task: optimizer steps, held-out evaluation, early
// stopping, checkpoints and the memory budget.
#pragma once

#include <memory>

#include "runtime/reservation.h"
#include "train/task.h"

namespace kinglet::train {

class TrainingRun {
 public:
  struct WriteResult {
    TrainedFile file;
    std::filesystem::path path;
  };

  // `task_id` is the checksum for format::Evaluation::task.
  TrainingRun(std::shared_ptr<runtime::Engine> engine, std::unique_ptr<Task> task, std::uint64_t task_id);

  void step(const Progress& progress);
  TrainingStatus status() const;
  TrainedAdapter result(const Progress& progress);
  // If the result may not replace the file at `path`, writes to `fallback`, or fails if that is empty.
  WriteResult write(const std::filesystem::path& path, const std::filesystem::path& fallback,
                    bool was_interrupted, const Progress& progress);
  std::map<std::size_t, double> cached_margins();  // of what write() has just written
  void pause();
  // Under a memory limit, each call frees the working memory, since a session may need it before the next
  // call. A program that only trains can skip that cost.
  void keep_working_memory() { keeps_working_memory_ = true; }
  void save(const std::filesystem::path& path) const;
  void restore(const std::filesystem::path& path);

 private:
  class BusyGuard;

  struct WorkingMemory {
    explicit WorkingMemory(const TrainingRun& run);
    WorkingMemory(const WorkingMemory&) = delete;
    WorkingMemory& operator=(const WorkingMemory&) = delete;
    ~WorkingMemory() { task.release_memory(); }

    runtime::Reservation reservation;
    Task& task;
    std::vector<float> scratch;  // gradients, or quantized weights to evaluate
  };

  struct Best {
    std::span<const float> weights;
    double loss;
  };

  std::uint64_t persistent_bytes() const;
  std::uint64_t working_bytes() const;
  runtime::Reservation reserve() const;
  WorkingMemory& working_memory();

  int steps() const { return state_.optimizer.steps; }
  bool is_finished() const;
  double held_out_loss(std::span<const float> weights, Report report);
  bool is_new_best(double loss) const;
  void evaluate(Report report);
  Best best(const Progress& progress);
  format::Evaluation evaluation_of(double loss) const;

  std::shared_ptr<runtime::Engine> engine_;
  std::unique_ptr<Task> task_;
  std::uint64_t task_id_;
  TaskSpec spec_;
  int eval_interval_;
  runtime::Reservation reservation_;
  Checkpoint state_;
  std::unique_ptr<WorkingMemory> working_memory_;
  bool has_diverged_ = false;  // in the last step that was tried
  bool busy_ = false;
  bool wants_pause_ = false;
  bool keeps_working_memory_ = false;
};

}  // namespace kinglet::train
