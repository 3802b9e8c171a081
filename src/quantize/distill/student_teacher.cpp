#include "quantize/distill/student_teacher.h"

namespace kinglet::quantize {

StudentTeacher::StudentTeacher(runtime::Engine& engine, const train::ComputeContext& student,
                               const runtime::Engine& teacher)
    : engine_(engine),
      teacher_{teacher.cpu_path(), teacher.graph(), teacher.weights(),
               student.workers,    student.threads, student.capacity},
      student_network_(student),
      teacher_network_(teacher_),
      kl_loss_(student, teacher_) {}

double StudentTeacher::forward(const train::Batch& batch, bool with_gradient, train::Report report) {
  train::TrainingLock lock(engine_, report, engine_.graph().layer_count() + teacher_.graph.layer_count() + 2);
  teacher_network_.forward(batch, nullptr, [&] { lock.end_part(); });
  student_network_.forward(batch, nullptr, [&] { lock.end_part(); });
  return kl_loss_.measure(batch.rows(), student_network_.output(), teacher_network_.output(),
                          with_gradient ? student_network_.output_gradient() : train::Rows());
}

double StudentTeacher::held_out_loss(const train::BatchSchedule& schedule, train::Report report) {
  const std::vector<train::Batch> batches = schedule.held_out(0);
  double sum = 0;
  int rows = 0;
  for (std::size_t index = 0; index < batches.size(); ++index) {
    sum += forward(batches[index], false, train::sub_progress(report, index, batches.size()));
    rows += batches[index].rows();
  }
  return std::max(sum / rows, 0.0);
}

}  // namespace kinglet::quantize
