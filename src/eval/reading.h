// What the measures share in reading long stretches of tokens.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "kinglet/model.h"
#include "runtime/sequence.h"

namespace kinglet::eval {

// The options, with a context of 0 made as long as `tokens`, or as the model allows.
SessionOptions session_for(const Model& model, SessionOptions options, int tokens);

// How many whole windows there are, up to `most`. Refuses none.
int windows_in(std::span<const Token> tokens, int context, int most);

// Runs all that are pending, and calls `between` before each pass.
void read_pending(runtime::Sequence& sequence, FunctionRef<void()> between);

}  // namespace kinglet::eval
