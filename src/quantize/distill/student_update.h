// The student's optimizer step. Each matrix is updated during the backward pass, as soon as its gradient is
// known, so the full gradient is never held.
#pragma once

#include "quantize/distill/student.h"
#include "train/compute/trainable.h"
#include "train/compute/weight_gradient.h"

namespace kinglet::quantize {

class StudentUpdate final : public train::Trainable {
 public:
  // Touches `student` only in a step.
  StudentUpdate(const train::ComputeContext& compute, Student* student);

  // Call it before each backward pass, with the head's input and its gradient.
  void begin_step(int step, const LearningRates& rates, int rows, train::Rows output, train::Rows gradient);
  bool adapts(graph::WeightId weight) const override { return student_->matrices.contains(weight); }
  void backward(graph::WeightId weight, int rows, train::Rows input, train::Rows output_gradient,
                train::Rows input_gradient) override;

 private:
  void update_gains(Student::Gains& gains, int rows, train::Rows values, train::Rows gradient) const;
  void load_input(graph::WeightId leader, int rows, train::Rows input);
  bool should_update_whiteners() const;

  train::ComputeContext compute_;
  Student* student_;
  train::Gemm gemm_;
  train::RowArena arena_;
  train::WeightGradient weight_grad_;  // holds the input of `loaded_leader_`
  train::Rows scratch_;
  train::Rows gradient_;
  graph::WeightId loaded_leader_ = graph::kNone;
  int step_ = 0;
  LearningRates rates_;
};

}  // namespace kinglet::quantize
