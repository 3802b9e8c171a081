#include "tensor/two_stage_head.h"

#include <bit>
#include <limits>

namespace kinglet::tensor {

using kernels::kPanelRows;

void TwoStageHead::choose_panels() const {
  scan_.scan(linear_, batch_.rows, batch_.logits);
  batch_.work += scan_.matrix.work_for(batch_.rows);
  batch_.work.bytes += sizeof(float) * head_.rows;
  linear_.parallel_for(batch_.rows, [&](int row, int /*worker*/) {
    const float* const maxima = batch_.logits(row);
    if (maxima == nullptr) return;
    const float threshold = scan_.threshold(floats_, maxima);
    std::fill_n(chosen(row), words(), 0);
    for (int panel = 0; panel < head_.panel_count(); ++panel) {
      if (!(maxima[panel] < threshold))
        chosen(row)[panel / kWordPanels] |= std::uint64_t{1} << panel % kWordPanels;
    }
  });
}

std::uint64_t TwoStageHead::chosen_by_any(int word) const {
  std::uint64_t bits = 0;
  for (int row = 0; row < batch_.rows; ++row) bits |= chosen(row)[word];
  return bits;
}

// The first panel in `bits` of `word`, or else in a later word, or else 0.
int TwoStageHead::first_panel(int word, std::uint64_t bits) const {
  while (bits == 0 && ++word < words()) bits = chosen_by_any(word);
  return bits == 0 ? 0 : word * kWordPanels + std::countr_zero(bits);
}

void TwoStageHead::multiply_chosen(FunctionRef<void(float* logits, int count)> epilogue) const {
  linear_.parallel_for(words(), [&](int word, int worker) {
    for (std::uint64_t bits = chosen_by_any(word); bits != 0;) {
      const int bit = std::countr_zero(bits);
      const int panel = word * kWordPanels + bit;
      const int next = first_panel(word, bits &= bits - 1);
      const int count = std::min(kPanelRows, head_.rows - panel * kPanelRows);
      for (int row = 0; row < batch_.rows; ++row) {
        if ((chosen(row)[word] >> bit & 1) == 0) continue;
        float* const logits = batch_.logits(row) + panel * kPanelRows;
        std::copy_n(linear_.multiply_panel(head_, panel, next, row, worker), count, logits);
        if (epilogue) epilogue(logits, count);
      }
    }
  });
  for (int word = 0; word < words(); ++word) {
    batch_.work.bytes += std::popcount(chosen_by_any(word)) * head_.panel_bytes();
    for (int row = 0; row < batch_.rows; ++row)
      batch_.work.operations += std::uint64_t{kPanelRows} * std::popcount(chosen(row)[word]) * head_.columns;
  }
}

void TwoStageHead::mask_word(int row, int word) const {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  float* const logits = batch_.logits(row);
  if (logits == nullptr) return;
  const int end = std::min((word + 1) * kWordPanels * kPanelRows, head_.rows);
  int done = word * kWordPanels * kPanelRows;
  for (std::uint64_t bits = chosen(row)[word]; bits != 0; bits &= bits - 1) {
    const int first = (word * kWordPanels + std::countr_zero(bits)) * kPanelRows;
    std::fill(logits + done, logits + first, kNever);
    done = std::min(first + kPanelRows, end);
  }
  std::fill(logits + done, logits + end, kNever);
}

void TwoStageHead::mask_others() const {
  linear_.parallel_for(words(), [&](int word, int /*worker*/) {
    for (int row = 0; row < batch_.rows; ++row) mask_word(row, word);
  });
}

void top_logits(const kernels::FloatKernels& floats, QuantizedLinear& linear, const Matrix& head,
                const HeadScan& scan, const float* x, float* logits, Work& work) {
  std::array<std::uint64_t, TwoStageHead::kRowWords> scratch;
  const auto logits_of = [&](int /*row*/) { return logits; };
  const TwoStageHead two_stage(floats, linear, head, scan, {1, logits_of, scratch.data(), work});
  if (!scan.empty()) {
    linear.begin_forward(scan.matrix, 1);
    scan.set_input(floats, linear, 0, x, 0);
    two_stage.choose_panels();
  }
  linear.begin_forward(head, 1);
  linear.set(0, x, 0);
  if (scan.empty()) {
    work += head.work_for(1);
    return linear.forward(std::array{QuantizedLinear::Output{head, nullptr, {logits, 0}}});
  }
  two_stage.multiply_chosen({});
  two_stage.mask_others();
}

}  // namespace kinglet::tensor
