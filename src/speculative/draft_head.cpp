#include "speculative/draft_head.h"

#include <algorithm>

#include "speculative/hidden_states.h"

namespace kinglet::speculative {
namespace {

std::size_t captured_row_bytes(const DraftModel::Layout& layout) {
  return layout.depths.size() * state_bytes(layout.hidden);
}

int cache_capacity(const DraftModel::Layout& layout) {
  return std::max(layout.window, DraftHead::kChunkRows);
}

// A head uses the executor's linear driver for the LM head too.
graph::Executor::Options executor_options(const Target& target, const DraftModel::Layout& layout) {
  return {.capacity = DraftHead::kChunkRows,
          .floats = target.head.is_float() || graph::any_floats(layout.weights)};
}

}  // namespace

std::size_t DraftModel::head_bytes(const Target& target, int pass_rows) const {
  return pass_rows * captured_row_bytes(layout_) + sizeof(float) * kMaxRows * layout_.node_floats +
         DraftCache::bytes(layout_.slot_floats, cache_capacity(layout_)) +
         graph::Executor::bytes(*layout_.graph, target.workers.count(), executor_options(target, layout_)) +
         own_head_bytes(target);
}

DraftHead::DraftHead(const Target& target, const DraftModel& model, int pass_rows)
    : target_(target),
      executor_(target.path, *model.layout().graph, target.workers, executor_options(target, model.layout())),
      cache_(model.layout().slot_floats, cache_capacity(model.layout())),
      model_(model),
      pass_rows_(pass_rows),
      captured_(pass_rows * captured_row_bytes(layout())),
      node_states_(kMaxRows * layout().node_floats) {}

void DraftHead::free_scratch() const {
  captured_.release();
  executor_.free_scratch();
}

bool DraftHead::wants(int depth) const { return std::ranges::binary_search(layout().depths, depth); }

std::byte* DraftHead::captured(int position, int tap) const {
  return captured_.as<std::byte>() + position % pass_rows_ * captured_row_bytes(layout()) +
         tap * state_bytes(layout().hidden);
}

void DraftHead::on_hidden_state(int depth, int position, const float* state) {
  const auto tap = static_cast<int>(std::ranges::find(layout().depths, depth) - layout().depths.begin());
  store_state(target_.path, state, layout().hidden, captured(position, tap));
}

void DraftHead::move_captured(int from, int to) {
  if (from != to) std::copy_n(captured(from, 0), captured_row_bytes(layout()), captured(to, 0));
}

void DraftHead::run(int position, int rows, const graph::LayerStates& states, graph::ValueId first,
                    graph::ValueId last) {
  std::array<graph::Row, kChunkRows> batch;
  for (int row = 0; row < rows; ++row) batch[row] = {.position = position + row, .states = &states};
  PhaseTraffic traffic;
  executor_.run_ops(layout().weights,
                    {.rows = std::span(batch).first(rows), .threads = target_.threads, .traffic = &traffic},
                    first, last + 1);
  target_.work += traffic.total();
}

void DraftHead::commit(int first, std::span<const Token> tokens) {
  const auto count = static_cast<int>(tokens.size());
  for (int done = 0; done < count; done += kChunkRows)
    commit_chunk(first + done, tokens.subspan(done, std::min(kChunkRows, count - done)));
}

void DraftHead::truncate(int position) {
  if (position >= cache_.end()) return;
  cache_.truncate(position);
  std::ranges::fill(node_states_, 0.0F);
  wipe();
  free_scratch();
}

void DraftHead::copy_prefix(const DraftHead& other, int end) {
  cache_.copy(other.cache_);
  copy_state(other);
  truncate(end);
}

}  // namespace kinglet::speculative
