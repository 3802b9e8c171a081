#include "speculative/draft_head.h"

#include <algorithm>

namespace kinglet::speculative {
namespace {

constexpr int kChunkRows = 16;  // rows committed in one batch

std::size_t captured_bytes(const Shape& shape, int pass_rows) {
  return pass_rows * shape.taps() * state_bytes(shape.hidden);
}

// The shortlist uses the executor's linear driver for the LM head.
graph::Executor::Options executor_options(const Target& target) {
  return {.capacity = kChunkRows, .floats = target.head.is_float()};
}

}  // namespace

DraftHead::DraftHead(const Target& target, const Weights& weights, int pass_rows)
    : target_(target),
      weights_(weights),
      shape_(weights.shape),
      pass_rows_(pass_rows),
      captured_(captured_bytes(shape_, pass_rows)),
      graph_(shape_),
      graph_weights_(graph_.bind(weights.matrices, weights.bias)),
      executor_(target.path, graph_.graph, target.workers, executor_options(target)),
      state_(shape_.width),
      node_states_(kMaxRows * shape_.width),
      cache_(shape_),
      states_(slot_states(cache_.rows())),
      shortlist_(target, shape_) {}

std::size_t DraftHead::bytes(const Target& target, const Shape& shape, int pass_rows) {
  return captured_bytes(shape, pass_rows) + (2 + kMaxRows) * shape.width * sizeof(float) +
         DraftCache::bytes(shape) +
         graph::Executor::bytes(DraftGraph(shape).graph, target.workers.count(), executor_options(target)) +
         Shortlist::bytes(target);
}

void DraftHead::free_scratch() const {
  captured_.release();
  executor_.free_scratch();
}

bool DraftHead::wants(int depth) const { return std::ranges::binary_search(shape_.depths, depth); }

std::byte* DraftHead::captured(int position, int tap) const {
  return captured_.as<std::byte>() +
         (position % pass_rows_ * shape_.taps() + tap) * state_bytes(shape_.hidden);
}

void DraftHead::on_hidden_state(int depth, int position, const float* state) {
  const auto tap = static_cast<int>(std::ranges::find(shape_.depths, depth) - shape_.depths.begin());
  store_state(target_.path, state, shape_.hidden, captured(position, tap));
}

void DraftHead::move_captured(int from, int to) {
  if (from != to) std::copy_n(captured(from, 0), shape_.taps() * state_bytes(shape_.hidden), captured(to, 0));
}

void DraftHead::run(int rows, graph::ValueId first, graph::ValueId last) {
  std::array<graph::Row, kChunkRows> batch;
  batch.fill({.position = cache_.slots().count, .states = &states_});
  PhaseTraffic traffic;
  executor_.run_ops(graph_weights_,
                    {.rows = std::span(batch).first(rows), .threads = target_.threads, .traffic = &traffic},
                    first, last + 1);
  target_.work += traffic.total();
}

void DraftHead::commit(int first, int end) {
  for (int start = first; start < end; start += kChunkRows)
    commit_chunk(start, std::min(kChunkRows, end - start));
}

void DraftHead::commit_chunk(int first, int count) {
  for (int row = 0; row < count; ++row) {
    for (int tap = 0; tap < shape_.taps(); ++tap) {
      float* const state = executor_.value(graph_.taps)[row] + tap * shape_.hidden;
      load_state(target_.path, captured(first + row, tap), shape_.hidden, state);
      weights_.standardizer(tap).apply(target_.path, shape_.hidden, state);
    }
  }
  run(count, graph_.taps, graph_.slots);
  const kernels::Strided<float> slots = cache_.append(first, count);
  for (int row = 0; row < count; ++row)
    std::copy_n(executor_.value(graph_.slots)[row], shape_.slot(), slots.data + row * slots.stride);
  std::copy_n(executor_.value(graph_.memory)[count - 1], shape_.width, state_.begin());
  has_state_ = true;
}

void DraftHead::truncate(int position) {
  if (position >= cache_.end()) return;
  cache_.truncate(position);
  has_state_ = false;
  std::ranges::fill(state_, 0.0F);
  std::ranges::fill(node_states_, 0.0F);
  shortlist_.wipe();
  free_scratch();
}

void DraftHead::copy_prefix(const DraftHead& other, int end) {
  cache_.copy(other.cache_);
  state_ = other.state_;
  has_state_ = other.has_state_;
  truncate(end);
}

Candidates DraftHead::draft(std::span<const Token> tokens, const DraftNode& node, const float* state,
                            bool use_lookup) {
  // Counts the traffic: all blocks read the same keys and values, and the pointer reads its own keys.
  const std::uint64_t slots = cache_.slots().count;
  target_.work +=
      {slots * cache_.slots().stride * sizeof(float), 2 * slots * shape_.attention() * shape_.blocks};

  float* const token = executor_.value(graph_.token).data;
  std::copy_n(state, shape_.hidden, token);
  weights_.standardizer(shape_.taps()).apply(target_.path, shape_.hidden, token);
  std::copy_n(node.index == 0 ? state_.data() : &node_states_[node.parent * shape_.width], shape_.width,
              executor_.value(graph_.state).data);
  run(1, graph_.slots + 1, graph_.outputs);
  std::copy_n(executor_.value(graph_.next_state).data, shape_.width,
              &node_states_[node.index * shape_.width]);
  return shortlist_.choose(executor_.linear(), executor_.value(graph_.outputs).data,
                           {tokens, static_cast<int>(node.path.size()), cache_.slots()}, use_lookup);
}

}  // namespace kinglet::speculative
