#include "runtime/loop_guard.h"

#include <algorithm>
#include <utility>

namespace kinglet::runtime {
namespace {

constexpr int kMinRepeats = 4;
constexpr int kMinLoopTokens = 2048;

}  // namespace

LoopGuard::LoopGuard(Request request, std::size_t max_tokens) : request_(std::move(request)) {
  tokens_.reserve(max_tokens);
  matched_.reserve(max_tokens);
}

bool LoopGuard::push(Token token, std::string_view /*bytes*/) {
  const auto size = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
  matched_.push_back(0);
  bool loops = false;
  for (int period = 1; period <= size; ++period) {
    matched_[period] = tokens_[size - period] == token ? matched_[period] + 1 : 0;
    loops = loops || matched_[period] + period >= std::max(kMinLoopTokens, kMinRepeats * period);
  }
  return loops;
}

}  // namespace kinglet::runtime
