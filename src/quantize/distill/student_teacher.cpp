#include "quantize/distill/student_teacher.h"

namespace kinglet::quantize {

StudentTeacher::StudentTeacher(const train::ComputeContext& student, const runtime::Engine& teacher)
    : student_(student),
      teacher_{teacher.cpu_path(), teacher.graph(), teacher.weights(),
               student.workers,    student.threads, student.capacity},
      student_network_(student_),
      teacher_network_(teacher_),
      kl_loss_(student_, teacher_) {}

double StudentTeacher::loss_on(const train::Batch& batch, train::Rows gradient) {
  teacher_network_.forward(batch, nullptr, [] {});
  student_network_.forward(batch, nullptr, [] {});
  return kl_loss_.measure(batch.rows(), student_network_.output(), teacher_network_.output(), gradient);
}

double StudentTeacher::held_out_loss(const train::BatchSchedule& schedule) {
  double sum = 0;
  int rows = 0;
  for (const train::Batch& batch : schedule.held_out(0)) {
    sum += loss_on(batch, {});
    rows += batch.rows();
  }
  return std::max(sum / rows, 0.0);
}

}  // namespace kinglet::quantize
