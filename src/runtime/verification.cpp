#include "runtime/verification.h"

#include <array>

#include "base/error.h"

namespace kinglet::runtime {

using speculative::DraftTree;

Verification::Verification(Sequence& sequence, PassLock& pass_lock, int free_slots)
    : sequence_(sequence),
      cache_(sequence.cache()),
      pass_lock_(pass_lock),
      max_rows_(std::min(free_slots, speculative::kMaxRows)) {}

int Verification::shared_layers() const { return cache_.draft_head()->weights().shape.shared_layers; }

void Verification::run_shared_layers(const DraftTree& chain) {
  const int first = std::exchange(shared_layer_rows_, chain.size());
  cache_.begin(chain.size());
  for (int index = first; index < chain.size(); ++index) {
    graph::Row row = cache_.row_at(index);
    row.token = chain[index].token;
    row.output_kind = graph::OutputKind::kHidden;
    row.layer = shared_layers() - 1;
    row.output = pass_lock_.verification_state(index);
    pass_lock_.add(row);
  }
  if (first < chain.size()) pass_lock_.run({}, {0, shared_layers()});
}

Drafter::Guess Verification::draft_token() {
  const int drafted = sequence_.pending() - 1;
  float* const state = pass_lock_.verification_state(drafted);
  if (shared_layers() > 0) {
    run_shared_layers(DraftTree(sequence_.tokens().last(drafted + 1)));
  } else {
    pass_lock_.embed(sequence_.tokens().back(), state);
  }
  return cache_.draft_head()->draft(sequence_.tokens(), drafted, state, sequence_.draft_options().lookup);
}

bool Verification::run(DraftTree tree, FunctionRef<bool()> stop, OnLogits on_logits) {
  tree.truncate(tree.is_chain() ? max_rows_ : std::min(max_rows_, pass_lock_.max_tree_rows()));
  // A chain continues from the shared layers' output. A tree's rows would overwrite each other's KV entries
  // there.
  const bool resumes = shared_layer_rows_ > 0 && tree.is_chain();
  if (resumes) run_shared_layers(tree);
  cache_.begin(tree.positions());
  for (int index = 0; index < tree.size(); ++index) {
    graph::Row row = cache_.row_at(tree[index].depth);
    row.token = tree[index].token;
    row.input = resumes ? pass_lock_.verification_state(index) : nullptr;
    row.output_kind = graph::OutputKind::kLogits;
    row.output = pass_lock_.verification_logits(index).data();
    row.skipped = index - tree[index].depth;
    pass_lock_.add(row);
  }
  if (!pass_lock_.run(stop, {.first = resumes ? shared_layers() : 0})) return false;

  std::array<int, speculative::kMaxRows> path{};
  std::size_t count = 0;
  const Result<void> sampled = guarded([&] {
    for (int node = 0; count == 0 || node > 0; node = tree.child(node, sequence_.tokens().back())) {
      path[count++] = node;
      if (!on_logits(pass_lock_.verification_logits(node))) break;
    }
  });
  commit(tree, std::span(path).first(count));
  unwrap(sampled);
  return true;
}

void Verification::commit(const DraftTree& tree, std::span<const int> path) {
  const auto count = static_cast<int>(path.size());
  // Each position's state holds the last node at that depth.
  bool is_overwritten = false;
  for (int index = 0; index < tree.size(); ++index)
    is_overwritten = is_overwritten || (tree[index].depth < count && index > path[tree[index].depth]);
  for (int depth = 0; depth < count && !tree.is_chain(); ++depth) {
    const graph::Row row = cache_.row_at(depth);
    if (is_overwritten) pass_lock_.add(row);
    if (cache_.draft_head() != nullptr)
      cache_.draft_head()->move_captured(row.position - depth + path[depth], row.position);
  }
  if (is_overwritten) pass_lock_.commit_path(path);
  cache_.commit(pass_lock_, count);
  cache_.end_verification();
}

}  // namespace kinglet::runtime
