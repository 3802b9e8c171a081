// Quantization-aware distillation: trains a packed model on a teacher's logits. The student runs with the
// kernels, weights and quantized activations that it ships with, so the loss is the one that an app gets.
#pragma once

#include <cmath>

#include "quantize/distill/student.h"
#include "quantize/distill/student_teacher.h"
#include "quantize/work_folder.h"

namespace kinglet::quantize {

// The learning rate decays linearly to 0 at the limit of steps or of seconds, whichever comes first.
struct DistillOptions {
  int steps = 0;  // 0: two epochs, or up to four if the time is limited
  double seconds = INFINITY;
  float rate = 1;  // multiplies the default learning rate
  std::uint64_t seed = 0;
};

class Distillation {
 public:
  // Saved in checkpoints. `initial_kl` and `best_kl` are means over the held-out text.
  struct Progress {
    int step = 0;
    int best_step = 0;
    int evaluated_step = 0;
    train::Cursor cursor{};
    std::uint64_t tokens = 0;
    double seconds = 0;
    double initial_kl = 0;
    double best_kl = 0;
    double evaluated_at = 0;    // as a fraction of the run
    bool has_diverged = false;  // the loss was not finite, which ends the run
  };

  // The maximum length of the corpus's sequences, in input tokens.
  static int max_sequence_tokens(const runtime::Engine& student, const runtime::Engine& teacher);
  // Rejects an f32 student, and a teacher with a different vocabulary.
  static void check(const runtime::Engine& student, const runtime::Engine& teacher);
  // The held-out KL that a run on this corpus would start from.
  static double held_out_loss(runtime::Engine& student, const runtime::Engine& teacher, train::Corpus corpus);

  // `source` may be null: see LatentMatrix. Resumes from a checkpoint in `work`, if a run with the same
  // models, corpus and options left one. Nothing else may use the engines meanwhile.
  Distillation(runtime::Engine& student, runtime::Engine& teacher, const SourceWeights* source,
               train::Corpus corpus, const DistillOptions& options, WorkFolder& work);

  // Trains to the end. Calls `notify` between steps, and saves a checkpoint if it throws.
  void run(FunctionRef<void(double done)> notify);

  const Progress& progress() const { return progress_; }
  bool is_self_distillation() const { return is_self_distillation_; }
  // Writes the student with the best held-out KL: every section except the description.
  void write_best(format::ContainerWriter& out) const { student_.write(best_, out); }

  std::string checkpoint_hash() const;  // of that student, as a checkpoint of its own

 private:
  double done() const;
  LearningRates rates() const;
  void step();
  bool should_evaluate() const;
  void evaluate();
  std::vector<std::span<std::byte>> state();
  void save();
  bool restore();

  DistillOptions options_;
  bool is_self_distillation_;
  int capacity_;
  train::BatchSchedule schedule_;
  WorkFolder& work_;
  Student student_;
  StudentTeacher models_;
  std::vector<std::byte> best_;
  Progress progress_;
};

}  // namespace kinglet::quantize
