// What --memory means for a model that the command has to pack itself.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kinglet/model.h"

namespace kinglet::cli {

struct PackBudget {
  std::uint64_t memory = 0;  // 0: no limit
  SessionOptions session{};  // that the model must have room for
};

// `model` has no budget of its own.
bool has_room_for_a_session(const Model& model, const PackBudget& budget);

// A size below the default one. Sizes go in steps, so that a few cached packs serve all budgets.
struct ReducedSize {
  int step = 0;  // 0 is the size of `--bits 4`
  std::uint64_t bytes = 0;
  std::string note;  // for the user
};

// None if the default size leaves room for a useful KV cache, or if it is the smallest anyway. `model` is any
// quantized pack of the source, or its outline.
std::optional<ReducedSize> reduced_size(const Model& model, const PackBudget& budget);

}  // namespace kinglet::cli
