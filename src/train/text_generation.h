// Text that the model writes itself, in a batch.
#pragma once

#include "runtime/engine.h"

namespace kinglet::train {

std::size_t tokens_in(std::span<const std::vector<Token>> windows);

// Samples on from each window until it has `length` tokens. `report` is told how far they all are.
void write_on(const std::shared_ptr<runtime::Engine>& engine, std::span<std::vector<Token>> windows,
              int length, std::uint64_t seed, FunctionRef<void(double)> report);

}  // namespace kinglet::train
