// Helpers shared by the evaluations: cutting a text into context windows, and prefilling them.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "device/speed.h"
#include "kinglet/model.h"
#include "runtime/sequence.h"

namespace kinglet::eval {

// How many whole windows there are, up to `max_windows`. Fails if there are none.
int windows_in(std::span<const Token> tokens, int context, int max_windows);

// One of those windows. As in llama.cpp, the BOS, if the model has one, takes the place of its first token.
std::vector<Token> window_at(const Model& model, std::span<const Token> tokens, int context, int index);

// Runs all pending tokens, and calls `on_step` before each pass.
void prefill_pending(runtime::Sequence& sequence, FunctionRef<void()> on_step);

}  // namespace kinglet::eval
