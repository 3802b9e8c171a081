#include "train/tasks/reward/pair_features.h"

#include <cmath>

namespace kinglet::train {

void PairFeatures::extract(std::size_t count, FunctionRef<runtime::Pooler&()> pooler, Report report) {
  const std::size_t first = size();
  if (first >= count) return;
  differences_.reserve(pairs_.size() * num_features_);
  std::vector<float> chosen(num_features_);
  std::vector<float> rejected(num_features_);
  for (std::size_t index = first; index < count; ++index) {
    pooler().pool(pairs_[index].chosen, chosen,
                  sub_progress(report, 2 * (index - first), 2 * (count - first)));
    pooler().pool(pairs_[index].rejected, rejected,
                  sub_progress(report, 2 * (index - first) + 1, 2 * (count - first)));
    for (std::size_t i = 0; i < num_features_; ++i) differences_.push_back(chosen[i] - rejected[i]);
  }
}

PairFeatures PairFeatures::restored(const format::Container& file) const {
  const std::size_t count =
      std::min<std::size_t>(file.section(section_).size / sizeof(float) / num_features_, pairs_.size()) *
      num_features_;
  const std::span stored(format::read_floats(file, section_, count), count);
  if (!tensor::all_finite(stored)) file.fail_damaged("it holds a NaN or an infinity");
  PairFeatures extracted(pairs_, num_features_, section_);
  extracted.differences_.assign(stored.begin(), stored.end());
  return extracted;
}

}  // namespace kinglet::train
