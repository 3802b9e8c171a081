#include "speculative/recycled_predictions.h"

namespace kinglet::speculative {

void RecycledPredictions::add(std::span<const Token> tokens, const DraftTree& tree,
                              FunctionRef<Candidates(int node)> predict) {
  const auto length = static_cast<int>(tokens.size());
  const auto before_root = [&](int back) { return back < length ? tokens[length - 1 - back] : -1; };
  std::array<Token, 2 + kMaxRows> path = {before_root(2), before_root(1)};
  for (int node = 0; node < tree.size(); ++node) {
    const auto [token, depth] = tree[node];
    path[2 + depth] = token;
    pages_.as<Prediction>()[added_++ % kCapacity] = {
        {token, path[1 + depth], path[depth]}, length + depth, predict(node)};
  }
}

}  // namespace kinglet::speculative
