// The one training loop, behind every Trainer handle: steps, held-out evaluation, early stopping, checkpoints
// and the memory budget.
#pragma once

#include <memory>

#include "runtime/reservation.h"
#include "train/task.h"

namespace kinglet::train {

class TrainingRun {
 public:
  struct Best {
    Bytes weights;
    HeldOut held_out;
    int step;
  };
  struct WriteResult {
    TrainedFile file;
    std::filesystem::path path;
    Best best;
  };

  // `task_id` is the checksum for format::Evaluation::task.
  TrainingRun(std::shared_ptr<runtime::Engine> engine, std::unique_ptr<Task> task, std::uint64_t task_id);
  // Fails, naming the budget needed, unless the engine has room for such a run.
  static void check_budget(const std::shared_ptr<runtime::Engine>& engine, const TaskSpec& spec);

  void step(const Progress& progress);
  // Steps until it is finished or `seconds` have passed. Saves to `checkpoint`, unless that is empty, at
  // intervals and when it is cancelled. `progress` gets the fraction of the run, or of the epoch if it has no
  // end.
  void train(const std::filesystem::path& checkpoint, double seconds, const Progress& progress);
  TrainingStatus status() const;
  bool has_diverged() const { return has_diverged_; }  // in the last step that was tried

  Best best(const Progress& progress);
  TrainedAdapter result(const Progress& progress);
  // If the result may not replace the file at `path`, writes to `fallback`, or fails if that is empty.
  WriteResult write(const std::filesystem::path& path, const std::filesystem::path& fallback,
                    bool was_interrupted, const Progress& progress);
  std::map<std::size_t, double> cached_margins();  // of what write() has just written
  void pause();
  void save(const std::filesystem::path& path);
  void restore(const std::filesystem::path& path);

 private:
  class BusyGuard;

  Task& working_task();  // with room in the budget for its working memory
  void release_working_memory();
  std::vector<StateSection> sections();

  double epochs() const;
  double done() const;
  bool is_finished() const;
  HeldOut evaluate_latest(Report report);
  bool is_new_best(double loss) const;
  void evaluate(Report report);
  void run_step(Report report);
  format::Evaluation evaluation_of(double loss) const;

  std::shared_ptr<runtime::Engine> engine_;
  TaskSpec spec_;
  runtime::Reservation reservation_;
  std::optional<runtime::Reservation> working_reservation_;
  std::unique_ptr<Task> task_;
  std::uint64_t task_id_;
  int eval_interval_;
  Checkpoint state_;
  std::vector<std::byte> best_weights_;
  bool has_diverged_ = false;
  bool busy_ = false;
  bool wants_pause_ = false;
};

}  // namespace kinglet::train
