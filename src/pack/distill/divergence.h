// The loss of distillation: KL(teacher || student), over the whole vocabulary.
#pragma once

#include "train/algebra.h"

namespace kinglet::packing {

class Divergence {
 public:
  Divergence(const train::Machine& student, const train::Machine& teacher);

  // Takes the two heads' inputs, and returns the sum over the rows. Unless `gradient` is empty, it gets that
  // of the sum.
  double measure(int rows, train::Rows student, train::Rows teacher, train::Rows gradient);

 private:
  struct Side {
    Side(const train::Machine& whole, train::Tables& tables);
    void score(int rows, train::Rows hidden);

    train::Machine machine;
    tensor::Matrix head;
    train::Products products;
    train::Rows logits;
  };

  double compare(int row, int worker) const;

  train::Tables tables_;
  Side student_;
  Side teacher_;
  train::Rows scratch_;  // a row for each worker
};

}  // namespace kinglet::packing
