// A student and its teacher, run on the same batches.
#pragma once

#include "pack/distill/divergence.h"
#include "runtime/engine.h"
#include "train/network.h"
#include "train/schedule.h"

namespace kinglet::packing {

class Pairing {
 public:
  // Both run on the student's threads.
  Pairing(const train::Machine& student, const runtime::Engine& teacher);

  // The KL's sum over the rows. It leaves the student's network ready for a backward pass.
  double learn_from(const train::Batch& batch) { return loss_on(batch, student_network_.output_gradient()); }
  double held_out_loss(const train::Schedule& schedule);  // the mean

  train::Network& student() { return student_network_; }

 private:
  double loss_on(const train::Batch& batch, train::Rows gradient);

  train::Machine student_;
  train::Machine teacher_;
  train::Products student_products_;
  train::Products teacher_products_;
  train::Network student_network_;
  train::Network teacher_network_;
  Divergence divergence_;
};

}  // namespace kinglet::packing
