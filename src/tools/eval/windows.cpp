#include "tools/eval/windows.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/access.h"
#include "runtime/scheduler.h"

namespace kinglet::eval {

int windows_in(std::span<const Token> tokens, int context, int max_windows) {
  if (context < 1 || std::ssize(tokens) < context) {
    fail(ErrorCode::kInvalidArgument,
         "the text has {} tokens, fewer than one window of {}. Give more text, or a smaller context.",
         tokens.size(), context);
  }
  return static_cast<int>(std::min<std::size_t>(tokens.size() / context, max_windows));
}

std::vector<Token> window_at(const Model& model, std::span<const Token> tokens, int context, int index) {
  const auto part = tokens.subspan(static_cast<std::size_t>(index) * context, context);
  std::vector<Token> window(part.begin(), part.end());
  const std::span<const Token> prefix = runtime::Access::engine(model)->tokenizer().prefix();
  std::copy_n(prefix.begin(), std::min(prefix.size(), window.size()), window.begin());
  return window;
}

void prefill_pending(runtime::Sequence& sequence, FunctionRef<void()> on_step) {
  while (sequence.pending() > 0) {
    on_step();
    runtime::Scheduler::step(sequence);
  }
}

}  // namespace kinglet::eval
