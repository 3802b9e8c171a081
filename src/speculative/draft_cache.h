// The draft's cache: a slot for each of the latest positions, side by side.
#pragma once

#include "base/pages.h"
#include "speculative/attention.h"

namespace kinglet::speculative {

class DraftCache {
 public:
  static constexpr int kSlots = 1024;

  explicit DraftCache(const Shape& shape) : stride_(shape.slot()), pages_(bytes(shape)) {}
  static std::size_t bytes(const Shape& shape) { return sizeof(float) * kSlots * shape.slot(); }

  int end() const { return first_ + count_; }
  Slots slots() const { return {pages_.as<float>(), stride_, count_}; }

  // Room for a few positions. Later ones go, and earlier ones too unless they lead up to these.
  kernels::Strided<float> append(int first, int count);
  void cut(int position);  // leaves no trace of it, or of later ones
  void copy(const DraftCache& other);

 private:
  float* slot(int index) const { return pages_.as<float>() + index * stride_; }

  std::size_t stride_;
  Pages pages_;
  int first_ = 0;  // the oldest slot's position
  int count_ = 0;
};

}  // namespace kinglet::speculative
