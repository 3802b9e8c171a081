// Batched sampling from the model, to generate training and calibration text.
#pragma once

#include "runtime/engine.h"

namespace kinglet::train {

std::size_t count_tokens(std::span<const std::vector<Token>> windows);

// Cuts each window to at most `length` / 2 tokens, and samples up to `length`. `report` gets the progress.
void generate_continuations(const std::shared_ptr<runtime::Engine>& engine,
                            std::span<std::vector<Token>> windows, int length, std::uint64_t seed,
                            FunctionRef<void(double)> report);

}  // namespace kinglet::train
