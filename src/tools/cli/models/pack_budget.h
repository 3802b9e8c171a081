// Chooses a packed size that fits --memory, for a model that the command packs itself.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kinglet/model.h"

namespace kinglet::cli {

struct PackBudget {
  std::uint64_t memory = 0;  // 0: no limit
  SessionOptions session{};  // must fit in `memory` beside the model
};

// `model` must have no memory limit of its own.
bool has_room_for_a_session(const Model& model, const PackBudget& budget);

// A packed size below the default. Sizes go in steps, so that a few cached packs serve all budgets.
struct ReducedSize {
  int step = 0;  // 0 is the size of `--bits 4`
  std::uint64_t bytes = 0;
  std::string note;  // for the user
};

// None if the default size leaves room for a useful KV cache, or if it is the smallest anyway. `model` is any
// quantized pack of the source, or the weightless model of its PackEstimate.
std::optional<ReducedSize> reduced_size(const Model& model, const PackBudget& budget);

}  // namespace kinglet::cli
