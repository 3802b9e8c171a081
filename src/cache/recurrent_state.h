// One recurrent layer's state for one session. It has two copies: the base, at or before the last committed
// position, and the tip, after the latest pass. If all of a pass is committed, they swap. If only some of a
// short pass is, the next pass applies those rows to the base, from their kept inputs.
#pragma once

#include "base/function_ref.h"
#include "base/pages.h"
#include "graph/modules.h"

namespace kinglet::cache {

class RecurrentLayerState final : public graph::RecurrentState {
 public:
  explicit RecurrentLayerState(const graph::Layer& layer);
  static std::size_t bytes(const graph::Layer& layer);
  static std::size_t max_image_bytes(const graph::Layer& layer);

  Update begin(int position, int rows) override;
  float* kept_row(int position) override { return rows() + position % kRingRows * row_floats_; }

  void commit(int length);  // later passes start at `length` or after it
  // The latest length, up to this one, at which it still has the state. -1 if there is none.
  int reach(int length) const;
  void truncate(int length);  // to a length that it reaches
  void wipe_unused();         // erases what remains of the tokens that truncate() dropped

  // An image is the state at a length that it reaches: a count of kept rows, the copy before them, and those
  // rows.
  void write_image(int length, FunctionRef<void(Bytes)> write) const;
  // The size of the image at the start of `bytes`, or 0 if it is malformed.
  std::size_t image_size(int length, Bytes bytes) const;
  void read_image(int length, const std::byte* image);  // null: the state before any token

 private:
  static constexpr int kRingRows = 2 * kMaxKeptRows;  // one pass's, and those that the pass before left

  float* rows() const { return pages_.as<float>() + 2 * copy_floats_; }

  std::size_t copy_floats_;
  std::size_t row_floats_;
  Pages pages_;
  float* base_;
  float* tip_;
  int base_length_ = 0;
  int tip_length_ = -1;  // -1: it holds nothing of use
  int kept_end_ = 0;     // the rows from base_length_ to here are kept
  int committed_ = 0;
  bool has_unused_ = false;
};

}  // namespace kinglet::cache
