// What PackOptions come to for one source: a uniform bit width, or a number of bytes to share by sensitivity.
#pragma once

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

struct Plan {
  // Its `bits` name the uniform width, unless there are `matrix_bytes`.
  format::ModelDescription description;
  std::uint64_t matrix_bytes = 0;  // for all matrices together; 0: the width is uniform
};

inline bool has_data(const PackOptions& options) {
  return !options.data.texts.empty() || !options.data.chats.empty();
}

// Refuses what is wrong with the options whatever the source.
void check_options(const PackOptions& options);

Plan make_plan(const SourceModel& origin, const PackOptions& options);

}  // namespace kinglet::quantize
