// The LM head for rows that need only their top logits: see tensor/head_scan.h. A row's logits depend on no
// other row: they are exact in the panels that its own scan chose, and -infinity elsewhere.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/pass.h"
#include "graph/soft_cap.h"

namespace kinglet::graph::ops {

class TwoStageHead {
 public:
  // A row's part of the op's scratch holds one bit for each panel.
  static constexpr std::size_t kRowBytes = tensor::HeadScan::kMaxPanels / 8;

  TwoStageHead(const Pass& pass, WeightId head, std::size_t row_bytes)
      : pass_(pass), id_(head), head_(pass.weights[head]), row_bytes_(row_bytes) {
    for (int row = 0; row < pass.row_count(); ++row) scanned_rows_ += is_scanned(row) ? 1 : 0;
  }

  int scanned_rows() const { return scanned_rows_; }

  // For the scan's inputs.
  void choose_panels() const {
    const tensor::HeadScan& scan = head_.scan;
    scan.scan(pass_.linear, pass_.row_count(),
              [&](int row) { return is_scanned(row) ? pass_.rows[row]->output : nullptr; });
    pass_.traffic.weights += scan.matrix.work_for(pass_.row_count());
    pass_.traffic.weights.bytes += sizeof(float) * scan.matrix.rows;
    pass_.workers.parallel_for(pass_.row_count(), pass_.threads, [&](int row, int /*worker*/) {
      if (!is_scanned(row)) return;
      const float* const maxima = pass_.rows[row]->output;
      const float threshold = scan.threshold(pass_.floats(), maxima);
      std::fill_n(chosen(row), words(), 0);
      for (int panel = 0; panel < scan.matrix.panel_count(); ++panel) {
        if (!(maxima[panel] < threshold))
          chosen(row)[panel / kWordPanels] |= std::uint64_t{1} << panel % kWordPanels;
      }
    });
  }

  // For the head's inputs. With `has_all_logits`, the whole head has been multiplied for other rows' sake.
  void write_logits(bool has_all_logits) const {
    pass_.workers.parallel_for(words(), pass_.threads, [&](int word, int worker) {
      if (!has_all_logits) multiply_word(word, worker);
      for (int row = 0; row < pass_.row_count(); ++row) {
        if (is_scanned(row)) mask_word(row, word);
      }
    });
    for (int word = 0; !has_all_logits && word < words(); ++word) {
      pass_.traffic.weights.bytes += std::popcount(chosen_by_any(word)) * head_.matrix.panel_bytes();
      for (int row = 0; row < pass_.row_count(); ++row)
        pass_.traffic.weights.operations +=
            std::uint64_t{kernels::kPanelRows} * std::popcount(chosen(row)[word]) * head_.matrix.columns;
    }
  }

 private:
  static constexpr int kWordPanels = 64;

  // An adapter on the head changes the logits in ways that the scan does not know.
  bool is_scanned(int index) const {
    const Row& row = *pass_.rows[index];
    return row.top_logits_only && !head_.scan.empty() &&
           (row.adapter == nullptr || !row.adapter->adapts(id_));
  }
  int words() const { return (head_.matrix.panel_count() + kWordPanels - 1) / kWordPanels; }
  std::uint64_t* chosen(int row) const {
    return static_cast<std::uint64_t*>(pass_.scratch) + row * row_bytes_ / sizeof(std::uint64_t);
  }

  std::uint64_t chosen_by_any(int word) const {
    std::uint64_t bits = 0;
    for (int row = 0; row < pass_.row_count(); ++row) bits |= chosen(row)[word];
    return bits;
  }

  // The first panel in `bits` of `word`, or else in a later word, or else 0.
  int first_panel(int word, std::uint64_t bits) const {
    while (bits == 0 && ++word < words()) bits = chosen_by_any(word);
    return bits == 0 ? 0 : word * kWordPanels + std::countr_zero(bits);
  }

  void multiply_word(int word, int worker) const {
    for (std::uint64_t bits = chosen_by_any(word); bits != 0;) {
      const int bit = std::countr_zero(bits);
      const int next = first_panel(word, bits &= bits - 1);
      const int panel = word * kWordPanels + bit;
      const int count = std::min(kernels::kPanelRows, head_.matrix.rows - panel * kernels::kPanelRows);
      for (int row = 0; row < pass_.row_count(); ++row) {
        if ((chosen(row)[word] >> bit & 1) == 0) continue;
        float* const logits = pass_.rows[row]->output + panel * kernels::kPanelRows;
        std::copy_n(pass_.linear.multiply_panel(head_.matrix, panel, next, row, worker), count, logits);
        soft_cap(pass_.floats(), pass_.graph.logit_cap, logits, count);
      }
    }
  }

  void mask_word(int row, int word) const {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    float* const logits = pass_.rows[row]->output;
    const int end = std::min((word + 1) * kWordPanels * kernels::kPanelRows, head_.matrix.rows);
    int done = word * kWordPanels * kernels::kPanelRows;
    for (std::uint64_t bits = chosen(row)[word]; bits != 0; bits &= bits - 1) {
      const int first = (word * kWordPanels + std::countr_zero(bits)) * kernels::kPanelRows;
      std::fill(logits + done, logits + first, kNever);
      done = std::min(first + kernels::kPanelRows, end);
    }
    std::fill(logits + done, logits + end, kNever);
  }

  const Pass& pass_;
  WeightId id_;
  const Weight& head_;
  std::size_t row_bytes_;
  int scanned_rows_ = 0;
};

}  // namespace kinglet::graph::ops
