// Trains a packed model on a teacher's predictions. The student runs with the kernels, the weights and the
// rounded activations that it is shipped with, so the loss is the one that an app gets.
#pragma once

#include <cmath>

#include "quantize/distill/student.h"
#include "quantize/distill/student_teacher.h"
#include "quantize/work_folder.h"

namespace kinglet::quantize {

// The rate falls to nothing by the end, which is whichever limit comes first.
struct DistillOptions {
  int steps = 0;  // 0: two passes over the text, or up to four if the time is limited
  double seconds = INFINITY;
  float rate = 1;  // times the usual one
  std::uint64_t seed = 0;
};

class Distillation {
 public:
  // The mean KL on the held-out text.
  struct Progress {
    int step = 0;
    int best_step = 0;
    int measured_step = 0;
    train::Cursor cursor{};
    std::uint64_t tokens = 0;
    double seconds = 0;
    double before = 0;
    double best = 0;
    double measured_at = 0;     // a share of the whole
    bool has_diverged = false;  // the loss was not finite, which ends the run
  };

  // The most inputs in one of the corpus's sequences.
  static int longest_sequence(const runtime::Engine& student, const runtime::Engine& teacher);
  // Refuses a student in floats, and a teacher with another vocabulary.
  static void check(const runtime::Engine& student, const runtime::Engine& teacher);
  // What a run on this corpus would start from.
  static double held_out_loss(runtime::Engine& student, const runtime::Engine& teacher, train::Corpus corpus);

  // `floats` may be null: see LatentMatrix. It goes on from what `work` holds of a run
  // with the same models, corpus and options. Nothing else may use the engines meanwhile.
  Distillation(runtime::Engine& student, runtime::Engine& teacher, const SourceWeights* floats,
               train::Corpus corpus, const DistillOptions& options, WorkFolder& work);

  // To the end. `tell` is called between steps. If it throws, the progress is saved.
  void run(FunctionRef<void(double done)> tell);

  const Progress& progress() const { return progress_; }
  bool has_own_teacher() const { return has_own_teacher_; }
  // The student as it was when it did best, but for its description.
  void write_best(format::ContainerWriter& out) const { student_.write(best_, out); }

  std::string checkpoint_name() const;  // for that student, as a model of its own

 private:
  double done() const;
  Rates rates() const;
  void step();
  bool is_time_to_measure() const;
  void measure();
  std::vector<std::span<std::byte>> state();
  void save();
  bool restore();

  DistillOptions options_;
  bool has_own_teacher_;
  int capacity_;
  train::BatchSchedule schedule_;
  WorkFolder& work_;
  Student student_;
  StudentTeacher pairing_;
  std::vector<std::byte> best_;
  Progress progress_;
};

}  // namespace kinglet::quantize
