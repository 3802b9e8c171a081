// The training loop behind a Trainer handle, for any Task: optimizer steps, held-out evaluation, early
// stopping, checkpoints and the memory budget.
#pragma once

#include <memory>

#include "runtime/reservation.h"
#include "train/task.h"

namespace kinglet::train {

class TrainingRun {
 public:
  struct Written {
    TrainedFile file;
    std::filesystem::path path;
  };

  // `task_id` is the checksum for format::Evaluation::task.
  TrainingRun(std::shared_ptr<runtime::Engine> engine, std::unique_ptr<Task> subject, std::uint64_t task);

  void step(const Progress& progress);
  TrainingStatus status() const;
  TrainedAdapter result(const Progress& progress);
  // If the result may not replace the file at `path`, writes to `fallback`, or fails if that is empty.
  Written write(const std::filesystem::path& path, const std::filesystem::path& spare, bool was_interrupted,
                const Progress& progress);
  std::map<std::size_t, double> known_margins();  // of what write() has just written
  void pause();
  // Under a memory limit, each call frees the working memory, since a session may need it before the next
  // call. A program that only trains can skip that cost.
  void keep_working_memory() { keeps_working_memory_ = true; }
  void save(const std::filesystem::path& path) const;
  void restore(const std::filesystem::path& path);

 private:
  class Busy;

  struct Working {
    explicit Working(const TrainingRun& run);
    Working(const Working&) = delete;
    Working& operator=(const Working&) = delete;
    ~Working() { subject.rest(); }

    runtime::Reservation reservation;
    Task& subject;
    std::vector<float> spare;  // gradients, or quantized weights to evaluate
  };

  struct Best {
    std::span<const float> weights;
    double loss;
  };

  std::uint64_t lasting_bytes() const;
  std::uint64_t working_bytes() const;
  runtime::Reservation reserve() const;
  Working& working();

  int steps() const { return state_.optimizer.steps; }
  bool is_finished() const;
  double held_out_loss(std::span<const float> weights, Report report);
  bool is_new_best(double loss) const;
  void check(Report report);
  Best best(const Progress& progress);
  format::Evaluation evaluation_of(double loss) const;

  std::shared_ptr<runtime::Engine> engine_;
  std::unique_ptr<Task> subject_;
  std::uint64_t task_;
  TaskSpec outline_;
  int check_interval_;
  runtime::Reservation reservation_;
  Checkpoint state_;
  std::unique_ptr<Working> working_;
  bool has_diverged_ = false;  // in the last step that was tried
  bool busy_ = false;
  bool wants_pause_ = false;
  bool keeps_working_memory_ = false;
};

}  // namespace kinglet::train
