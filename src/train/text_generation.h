// Batched sampling from the model, to generate training and calibration text.
#pragma once

#include "runtime/engine.h"

namespace kinglet::train {

// The BOS, if any, and a newline, so that every token of the text after it is a target.
std::vector<Token> text_prefix(const runtime::Engine& engine);
// The chat template's tokens before the user's first word. Empty if the model cannot chat.
std::vector<Token> chat_prefix(const runtime::Engine& engine);

std::size_t count_tokens(std::span<const std::vector<Token>> windows);

// Cuts each window to at most `length` / 2 tokens, and samples up to `length`. `report` gets the progress.
void generate_continuations(const std::shared_ptr<runtime::Engine>& engine,
                            std::span<std::vector<Token>> windows, int length, std::uint64_t seed,
                            FunctionRef<void(double)> report, std::span<const ScaledAdapter> adapters = {});
// The least of the memory budget that it needs. Windows that do not fit wait for the others.
std::uint64_t generation_bytes(const std::shared_ptr<runtime::Engine>& engine, int windows, int length,
                               std::span<const ScaledAdapter> adapters);

}  // namespace kinglet::train
