// The draft tokens that one pass verifies, as a tree in depth-first order. Node 0 is the sequence's pending
// token, and siblings are alternatives for one position. Any prefix of the nodes is a tree too.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "kinglet/types.h"
#include "speculative/pass_costs.h"

namespace kinglet::speculative {

// A node of a tree that is being drafted. Nodes are numbered as they are added, from 0 for the pending token.
struct DraftNode {
  std::span<const Token> path;  // the draft tokens from the root to it
  int index = 0;
  int parent = 0;
};

class DraftTree {
 public:
  struct Node {
    Token token = 0;
    int depth = 0;  // its parent is the latest earlier node whose depth is one less
  };

  DraftTree() = default;
  explicit DraftTree(std::span<const Token> chain) {
    for (const Token token : chain) add({token, size_});
  }

  // Up to kMaxRows of them. The depth is at most one more than the last node's.
  void add(Node node) { nodes_.at(size_++) = node; }
  void truncate(int size) { size_ = std::min(size_, size); }

  int size() const { return size_; }
  const Node& operator[](int index) const { return nodes_[index]; }
  int positions() const {
    return std::ranges::max(std::span(nodes_).first(size_), {}, &Node::depth).depth + 1;
  }
  bool is_chain() const { return positions() == size_; }

  // The index of the parent's first child with this token, or 0 if there is none.
  int child(int parent, Token token) const {
    for (int index = parent + 1; index < size_ && nodes_[index].depth > nodes_[parent].depth; ++index) {
      if (nodes_[index].depth == nodes_[parent].depth + 1 && nodes_[index].token == token) return index;
    }
    return 0;
  }

 private:
  std::array<Node, kMaxRows> nodes_{};
  int size_ = 0;
};

}  // namespace kinglet::speculative
