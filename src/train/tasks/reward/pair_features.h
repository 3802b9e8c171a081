// What the model alone makes of pairs: for each, the chosen reply's features less the rejected one's. Each
// pair is read once, and kept.
#pragma once

#include "runtime/reward/pooler.h"
#include "train/task.h"
#include "train/tasks/reward/pairs.h"

namespace kinglet::train {

class PairFeatures {
 public:
  // Borrows `pairs`, and reads them in order. `section` names them in a checkpoint.
  PairFeatures(std::span<const Pair> pairs, std::size_t features, const char* section)
      : pairs_(pairs), features_(features), section_(section) {}

  std::size_t size() const { return differences_.size() / features_; }
  std::span<const float> operator[](std::size_t pair) const {
    return std::span(differences_).subspan(pair * features_, features_);
  }
  const Pair& pair(std::size_t index) const { return pairs_[index]; }
  std::uint64_t bytes() const { return pairs_.size() * features_ * sizeof(float); }  // once all are read

  // Until it has `count`. `pooler` is called only if there is work.
  void read(std::size_t count, FunctionRef<runtime::Pooler&()> pooler, Report report);

  void save(format::ContainerWriter& file) const { file.add(section_, differences_); }
  PairFeatures restored(const format::Container& file) const;

 private:
  std::span<const Pair> pairs_;
  std::size_t features_;
  const char* section_;
  std::vector<float> differences_;
};

}  // namespace kinglet::train
