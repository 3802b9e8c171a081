// Runs the student's and the teacher's forward passes on the same batches, and computes the KL between them.
#pragma once

#include "quantize/distill/kl_loss.h"
#include "train/batch_schedule.h"
#include "train/task.h"

namespace kinglet::quantize {

class StudentTeacher {
 public:
  // `student` has the weights to run. Both run on the threads of `engine`, the student's, and under its lock.
  StudentTeacher(runtime::Engine& engine, const train::ComputeContext& student,
                 const runtime::Engine& teacher);

  // Returns the KL summed over the rows. `with_gradient` leaves the student's network ready for a backward
  // pass.
  double forward(const train::Batch& batch, bool with_gradient, train::Report report);
  double held_out_loss(const train::BatchSchedule& schedule, train::Report report);  // the mean KL per token

  train::Network& student() { return student_network_; }

 private:
  runtime::Engine& engine_;
  train::ComputeContext teacher_;
  train::Network student_network_;
  train::Network teacher_network_;
  KlLoss kl_loss_;
};

}  // namespace kinglet::quantize
