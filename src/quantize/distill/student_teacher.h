// A student and its teacher, run on the same batches.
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

  // The KL's sum over the rows. It leaves the student's network ready for a backward pass.
  double learn_from(const train::Batch& batch) { return loss_on(batch, student_network_.output_gradient()); }
  double held_out_loss(const train::BatchSchedule& schedule);  // the mean

  train::Network& student() { return student_network_; }

 private:
  double loss_on(const train::Batch& batch, train::Rows gradient);

  train::ComputeContext student_;
  train::ComputeContext teacher_;
  train::QuantizedLinear student_products_;
  train::QuantizedLinear teacher_products_;
  train::Network student_network_;
  train::Network teacher_network_;
  KlLoss divergence_;
};

}  // namespace kinglet::quantize
