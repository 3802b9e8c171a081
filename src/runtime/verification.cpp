#include "runtime/verification.h"

#include "base/error.h"

namespace kinglet::runtime {
namespace {

using speculative::DraftTree;

int shared_layers(const Sequence& sequence) {
  return sequence.cache().draft_head()->model().layout().shared_layers;
}

}  // namespace

Verification::~Verification() {
  for (const Member& member : std::span(members_).first(member_count_)) member.sequence->cache().begin(0);
}

void Verification::admit(Sequence& sequence) {
  // Without room to save every row's inputs, a pass has no branches.
  const int max_rows = pass_lock_.max_tree_rows() >= speculative::kMaxRows ? speculative::kMaxRows : 2;
  members_.at(member_count_++) = {&sequence, std::min(sequence.cache().ensure_free_slots(), max_rows)};
}

int Verification::max_rows(const Sequence& sequence) const {
  const auto* const member = std::ranges::find(members_, &sequence, &Member::sequence);
  return member == members_.end() ? 0 : member->max_rows;
}

// Siblings share a slot, so the chain is run from where it leaves the previous one.
void Verification::run_shared_layers(Sequence& sequence, const DraftTree& chain) {
  const int known = std::exchange(shared_sequence_, &sequence) == &sequence ? shared_chain_.size() : 0;
  int first = 0;
  while (first < std::min(known, chain.size()) && chain[first].token == shared_chain_[first].token) ++first;
  shared_chain_ = chain;
  sequence.cache().begin(chain.size());
  for (int index = first; index < chain.size(); ++index) {
    graph::Row row = sequence.cache().row_at(index);
    row.token = chain[index].token;
    row.output_kind = graph::OutputKind::kHidden;
    row.layer = shared_layers(sequence) - 1;
    row.output = pass_lock_.verification_state(index);
    pass_lock_.add(row);
  }
  if (first < chain.size()) pass_lock_.run({}, {0, shared_layers(sequence)});
}

speculative::Candidates Verification::draft(Sequence& sequence, const speculative::DraftNode& node) {
  const auto depth = static_cast<int>(node.path.size());
  float* const state = pass_lock_.verification_state(depth);
  if (shared_layers(sequence) > 0) {
    run_shared_layers(sequence, DraftTree(sequence.tokens().last(depth + 1)));
  } else {
    pass_lock_.embed(sequence.tokens().back(), state);
  }
  return sequence.cache().draft_head()->draft(
      {sequence.tokens(), node, state, *sequence.cache().row_at(0).states, sequence.draft_options().lookup});
}

void Verification::add_rows(const Entry& entry, int first_row, bool resumes) {
  SequenceCache& cache = entry.sequence->cache();
  cache.begin(entry.tree.positions());
  for (int index = 0; index < entry.tree.size(); ++index) {
    graph::Row row = cache.row_at(entry.tree[index].depth);
    row.token = entry.tree[index].token;
    row.input = resumes ? pass_lock_.verification_state(index) : nullptr;
    row.output_kind = graph::OutputKind::kLogits;
    row.output = pass_lock_.verification_logits(first_row + index).data();
    row.skipped = index - entry.tree[index].depth;
    pass_lock_.add(row);
  }
}

bool Verification::run(std::span<Entry> entries, FunctionRef<bool()> stop) {
  for (Entry& entry : entries) entry.tree.truncate(max_rows(*entry.sequence));
  // A lone chain continues from the shared layers' output. A tree's rows would overwrite each other's KV
  // entries there.
  const Entry& first = entries.front();
  const bool resumes = entries.size() == 1 && first.sequence == shared_sequence_ && first.tree.is_chain();
  if (resumes) run_shared_layers(*first.sequence, first.tree);
  std::array<Path, speculative::kMaxRows> paths;
  for (int index = 0, row = 0; index < std::ssize(entries); row += entries[index++].tree.size()) {
    paths[index].first_row = row;
    add_rows(entries[index], row, resumes);
  }
  if (!pass_lock_.run(stop, {.first = resumes ? shared_layers(*first.sequence) : 0})) return false;

  const Result<void> sampled = guarded([&] {
    for (std::size_t index = 0; index < entries.size(); ++index) {
      const auto& [sequence, tree, on_logits] = entries[index];
      Path& path = paths[index];
      for (int node = 0; path.length == 0 || node > 0; node = tree.child(node, sequence->tokens().back())) {
        path.nodes[path.length++] = node;
        if (!on_logits(logits(path.first_row + node))) break;
      }
    }
  });
  commit(entries, paths);
  unwrap(sampled);
  return true;
}

void Verification::commit(std::span<const Entry> entries, std::span<const Path> paths) {
  std::array<int, speculative::kMaxRows> rewritten{};
  std::size_t count = 0;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const DraftTree& tree = entries[index].tree;
    const SequenceCache& cache = entries[index].sequence->cache();
    const auto& [first_row, length, nodes] = paths[index];
    // Each position's state holds the last node at that depth.
    bool is_overwritten = false;
    for (int node = 0; node < tree.size(); ++node)
      is_overwritten = is_overwritten || (tree[node].depth < length && node > nodes[tree[node].depth]);
    for (int depth = 0; depth < length && !tree.is_chain(); ++depth) {
      const graph::Row row = cache.row_at(depth);
      if (cache.draft_head() != nullptr)
        cache.draft_head()->move_captured(row.position - depth + nodes[depth], row.position);
      if (!is_overwritten) continue;
      pass_lock_.add(row);
      rewritten[count++] = first_row + nodes[depth];
    }
  }
  if (count > 0) pass_lock_.commit_path(std::span(rewritten).first(count));
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entries[index].sequence->cache().commit(pass_lock_, paths[index].length);
    entries[index].sequence->cache().end_verification();
  }
}

}  // namespace kinglet::runtime
