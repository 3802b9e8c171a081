// The draft head's KV cache: a contiguous sliding window, with one slot for each of the latest positions.
#pragma once

#include "base/pages.h"
#include "speculative/attention.h"

namespace kinglet::speculative {

class DraftCache {
 public:
  static constexpr int kSlots = kMaxSlots;

  explicit DraftCache(int slot_floats, int capacity = kSlots)
      : stride_(slot_floats), capacity_(capacity), pages_(bytes(slot_floats, capacity)) {}
  static std::size_t bytes(int slot_floats, int capacity) { return sizeof(float) * capacity * slot_floats; }

  int first() const { return first_; }
  int end() const { return first_ + count_; }
  float* at(int position) const { return slot(position - first_); }
  tensor::Rows rows() const { return {pages_.as<float>(), stride_}; }
  Slots slots() const { return {pages_.as<float>(), stride_, count_}; }

  // Returns the slots for `count` positions from `first`. Drops any later ones, and the earlier ones too if
  // there would be a gap.
  kernels::Strided<float> append(int first, int count);
  void truncate(int position);  // drops and zeroes the slots from `position` on
  void copy(const DraftCache& other);

 private:
  float* slot(int index) const { return pages_.as<float>() + index * stride_; }

  std::size_t stride_;
  int capacity_;
  Pages pages_;
  int first_ = 0;  // the oldest slot's position
  int count_ = 0;
};

}  // namespace kinglet::speculative
