#include "speculative/draft_cache.h"

#include <algorithm>

namespace kinglet::speculative {

kernels::Strided<float> DraftCache::append(int first, int count) {
  truncate(first > end() ? 0 : first);
  if (count_ == 0) first_ = first;
  if (count_ + count > capacity_) {
    const int dropped = std::min(kSlots / 8, count_);  // in bulk, so that the slots seldom move
    std::fill(std::copy(slot(dropped), slot(count_), slot(0)), slot(count_), 0.0F);
    first_ += dropped;
    count_ -= dropped;
  }
  count_ += count;
  return {slot(count_ - count), stride_};
}

void DraftCache::truncate(int position) {
  const int kept = std::clamp(position - first_, 0, count_);
  std::fill(slot(kept), slot(count_), 0.0F);
  count_ = kept;
  first_ = std::min(first_, position);
}

void DraftCache::copy(const DraftCache& other) {
  truncate(0);
  std::copy(other.slot(0), other.slot(other.count_), slot(0));
  first_ = other.first_;
  count_ = other.count_;
}

}  // namespace kinglet::speculative
