// The loss of distillation: KL(teacher || student), over the whole vocabulary.
#pragma once

#include "train/compute/gemm.h"

namespace kinglet::quantize {

class KlLoss {
 public:
  KlLoss(const train::ComputeContext& student, const train::ComputeContext& teacher);

  // Takes the inputs of the two heads, and returns the KL summed over the rows. Unless `gradient` is null, it
  // receives that sum's gradient with respect to `student`.
  double measure(int rows, train::Rows student, train::Rows teacher, train::Rows gradient);

 private:
  struct OutputHead {
    OutputHead(const train::ComputeContext& model, train::RowArena& arena);
    void compute_logits(int rows, train::Rows hidden);

    train::ComputeContext compute;
    tensor::Matrix head;
    train::QuantizedLinear linear;
    train::Rows logits;
  };

  double row_kl(int row, int worker) const;

  train::RowArena arena_;
  OutputHead student_;
  OutputHead teacher_;
  train::Rows scratch_;  // a row for each worker
};

}  // namespace kinglet::quantize
