#include "format/named_tensors.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"

namespace kinglet::format {

void require_finite(std::span<const float> values, const std::string& file, const std::string& tensor,
                    std::uint64_t first) {
  const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad == values.end()) return;
  fail(ErrorCode::kDamaged, "{}: tensor {} holds {} at element {}. Download or export the model again.", file,
       json_excerpt(tensor), std::isnan(*bad) ? "a NaN" : "an infinity",
       with_commas(first + static_cast<std::uint64_t>(bad - values.begin())));
}

}  // namespace kinglet::format
