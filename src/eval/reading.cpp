#include "eval/reading.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::eval {

SessionOptions session_for(const Model& model, SessionOptions options, int tokens) {
  if (options.context == 0)
    options.context = std::min(std::max(tokens, cache::kLeastContext), model.info().trained_context);
  return options;
}

int windows_in(std::span<const Token> tokens, int context, int most) {
  if (context < 1 || std::ssize(tokens) < context) {
    fail(ErrorCode::kInvalidArgument,
         "the text has {} tokens, fewer than one window of {}. Give more text, or a smaller context.",
         tokens.size(), context);
  }
  return static_cast<int>(std::min<std::size_t>(tokens.size() / context, most));
}

void read_pending(runtime::Sequence& sequence, FunctionRef<void()> between) {
  while (sequence.pending() > 0) {
    between();
    runtime::Sequence::step(1, [&](std::size_t) { return &sequence; });
  }
}

}  // namespace kinglet::eval
