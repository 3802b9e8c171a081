// Resolves PackOptions for one model: a uniform bit width, or a byte budget to allocate by sensitivity.
#pragma once

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

struct Plan {
  // Its `bits` is the uniform bit width, unless `matrix_bytes` is set.
  format::ModelDescription description;
  std::uint64_t matrix_bytes = 0;  // the budget for all matrices; 0: the bit width is uniform
};

inline bool has_data(const PackOptions& options) {
  return !options.data.texts.empty() || !options.data.chats.empty();
}

// Rejects options that are invalid for any source model.
void check_options(const PackOptions& options);

Plan make_plan(const SourceModel& source, const PackOptions& options);

}  // namespace kinglet::quantize
