// Runs both stages of head_scan.h for a batch. A row's logits depend on no other row: they are exact in the
// panels that its own scan chose, and -infinity elsewhere.
#pragma once

#include "tensor/head_scan.h"

namespace kinglet::tensor {

class TwoStageHead {
 public:
  static constexpr int kWordPanels = 64;
  static constexpr std::size_t kRowWords = HeadScan::kMaxPanels / kWordPanels;

  struct Batch {
    int rows;
    FunctionRef<float*(int row)> logits;  // null for a row that takes no part
    // One bit for each panel, kRowWords for each row. Those of a row that takes no part are not touched.
    std::uint64_t* scratch;
    Work& work;
  };

  // Borrows all, with the batch's function.
  TwoStageHead(const kernels::FloatKernels& floats, QuantizedLinear& linear, const Matrix& head,
               const HeadScan& scan, const Batch& batch)
      : floats_(floats), linear_(linear), head_(head), scan_(scan), batch_(batch) {}

  void choose_panels() const;  // once the scan's inputs are set
  // Once the head's inputs are set, and only if all rows take part. `epilogue` may change each panel's
  // logits.
  void multiply_chosen(FunctionRef<void(float* logits, int count)> epilogue) const;
  void mask_others() const;

 private:
  int words() const { return (head_.panel_count() + kWordPanels - 1) / kWordPanels; }
  std::uint64_t* chosen(int row) const { return batch_.scratch + row * kRowWords; }
  std::uint64_t chosen_by_any(int word) const;
  int first_panel(int word, std::uint64_t bits) const;
  void mask_word(int row, int word) const;

  const kernels::FloatKernels& floats_;
  QuantizedLinear& linear_;
  const Matrix& head_;
  const HeadScan& scan_;
  Batch batch_;
};

// One token's logits, through the scan unless that is empty.
void top_logits(const kernels::FloatKernels& floats, QuantizedLinear& linear, const Matrix& head,
                const HeadScan& scan, const float* x, float* logits, Work& work);

}  // namespace kinglet::tensor
