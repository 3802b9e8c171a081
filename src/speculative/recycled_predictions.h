// Token recycling: the model's top tokens at each row that a reply's passes have verified, rejected rows too.
// They predict what follows the same tokens later, and what follows a rejected token's replacement. It
// belongs to one reply, and its pages go back to the system with it.
#pragma once

#include <array>

#include "base/pages.h"
#include "speculative/candidates.h"
#include "speculative/draft_tree.h"

namespace kinglet::speculative {

class RecycledPredictions {
 public:
  static constexpr int kCapacity = 512;

  struct Prediction {
    std::array<Token, 3> context;  // the last token first; -1 before the start of the text
    int position;                  // of the token that it predicts
    Candidates next;
  };

  // `tokens` end with the tree's root. `predict` gives the model's prediction at a node.
  void add(std::span<const Token> tokens, const DraftTree& tree, FunctionRef<Candidates(int node)> predict);

  int size() const { return std::min(added_, kCapacity); }
  const Prediction& operator[](int age) const {
    return pages_.as<Prediction>()[(added_ - 1 - age) % kCapacity];
  }

 private:
  Pages pages_{kCapacity * sizeof(Prediction)};
  int added_ = 0;
};

}  // namespace kinglet::speculative
