// Batched sampling from the model, to generate training and calibration text.
#pragma once

#include "runtime/engine.h"

namespace kinglet::train {

std::size_t tokens_in(std::span<const std::vector<Token>> windows);

// Cuts each window to at most `length` / 2 tokens, and samples up to `length`. `report` gets the progress.
void write_on(const std::shared_ptr<runtime::Engine>& engine, std::span<std::vector<Token>> windows,
              int length, std::uint64_t seed, FunctionRef<void(double)> report);

}  // namespace kinglet::train
