#include "pack/distill/pairing.h"

namespace kinglet::packing {

Pairing::Pairing(const train::Machine& student, const runtime::Engine& teacher)
    : student_(student),
      teacher_{teacher.path(),  teacher.graph(), teacher.weights(),
               student.workers, student.threads, student.capacity},
      student_products_(student_, train::Network::widest_matrix(student.graph)),
      teacher_products_(teacher_, train::Network::widest_matrix(teacher.graph())),
      student_network_(student_, student_products_),
      teacher_network_(teacher_, teacher_products_),
      divergence_(student_, teacher_) {}

double Pairing::loss_on(const train::Batch& batch, train::Rows gradient) {
  teacher_network_.forward(batch, nullptr, [] {});
  student_network_.forward(batch, nullptr, [] {});
  return divergence_.measure(batch.rows(), student_network_.output(), teacher_network_.output(), gradient);
}

double Pairing::held_out_loss(const train::Schedule& schedule) {
  double sum = 0;
  int rows = 0;
  for (const train::Batch& batch : schedule.held_out(0)) {
    sum += loss_on(batch, {});
    rows += batch.rows();
  }
  return std::max(sum / rows, 0.0);
}

}  // namespace kinglet::packing
