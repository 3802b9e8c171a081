// Runs the student's and the teacher's forward passes on the same batches, and computes the KL between them.
#pragma once

#include "quantize/distill/kl_loss.h"
#include "runtime/engine.h"
#include "train/batch_schedule.h"
#include "train/compute/network.h"

namespace kinglet::quantize {

class StudentTeacher {
 public:
  // Both run on the student's threads.
  StudentTeacher(const train::ComputeContext& student, const runtime::Engine& teacher);

  // Returns the KL summed over the rows, and leaves the student's network ready for a backward pass.
  double forward_with_grad(const train::Batch& batch) {
    return loss_on(batch, student_network_.output_gradient());
  }
  double held_out_loss(const train::BatchSchedule& schedule);  // the mean KL per token

  train::Network& student() { return student_network_; }

 private:
  double loss_on(const train::Batch& batch, train::Rows gradient);

  train::ComputeContext student_;
  train::ComputeContext teacher_;
  train::Network student_network_;
  train::Network teacher_network_;
  KlLoss kl_loss_;
};

}  // namespace kinglet::quantize
