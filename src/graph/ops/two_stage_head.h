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
      std::array<tensor::Scored, tensor::HeadScan::kMaxKeptPanels> storage;
      std::fill_n(chosen(row), words(), 0);
      for (const tensor::Scored& panel : scan.choose(pass_.floats(), pass_.rows[row]->output, storage))
        chosen(row)[panel.index / kWordPanels] |= std::uint64_t{1} << panel.index % kWordPanels;
    });
  }

  // For the head's inputs. With `has_all_logits`, the whole head has been multiplied for other rows' sake.
  void write_logits(bool has_all_logits) const {
    pass_.workers.parallel_for(words(), pass_.threads, [&](int word, int worker) {
      for (int row = 0; row < pass_.row_count(); ++row) {
        if (is_scanned(row)) write_word(row, word, worker, has_all_logits);
      }
    });
    if (has_all_logits) return;
    for (int word = 0; word < words(); ++word) {
      std::uint64_t read = 0;
      for (int row = 0; row < pass_.row_count(); ++row) read |= chosen(row)[word];
      pass_.traffic.weights.bytes += std::popcount(read) * head_.matrix.panel_bytes();
    }
    pass_.traffic.weights.operations +=
        head_.matrix.row_slice(0, head_.scan.kept_panels() * kernels::kPanelRows)
            .work_for(scanned_rows_)
            .operations;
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

  void write_word(int row, int word, int worker, bool has_all_logits) const {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    float* const logits = pass_.rows[row]->output;
    const int end = std::min((word + 1) * kWordPanels * kernels::kPanelRows, head_.matrix.rows);
    int done = word * kWordPanels * kernels::kPanelRows;
    for (std::uint64_t bits = chosen(row)[word]; bits != 0; bits &= bits - 1) {
      const int panel = word * kWordPanels + std::countr_zero(bits);
      const int first = panel * kernels::kPanelRows;
      std::fill(logits + done, logits + first, kNever);
      done = std::min(first + kernels::kPanelRows, end);
      if (has_all_logits) continue;
      std::copy_n(pass_.linear.multiply_panel(head_.matrix, panel, row, worker), done - first,
                  logits + first);
      soft_cap(pass_.floats(), pass_.graph.logit_cap, logits + first, done - first);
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
