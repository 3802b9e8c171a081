#include "speculative/trained/trained_draft.h"

#include <algorithm>

namespace kinglet::speculative {

class TrainedDraft::Head final : public DraftHead {
 public:
  Head(const Target& target, const TrainedDraft& model, int pass_rows)
      : DraftHead(target, model, pass_rows),
        weights_(model.file_),
        shape_(weights_.shape),
        graph_(model.graph_),
        state_(shape_.width),
        states_(slot_states(cache_.rows())),
        shortlist_(target, shape_) {}

  Candidates draft(const Request& request) override;

 private:
  bool has_state() const override { return has_state_; }
  void commit_chunk(int first, std::span<const Token> tokens) override;
  void copy_state(const DraftHead& other) override {
    state_ = static_cast<const Head&>(other).state_;
    has_state_ = static_cast<const Head&>(other).has_state_;
  }
  void wipe() override {
    has_state_ = false;
    std::ranges::fill(state_, 0.0F);
    shortlist_.wipe();
  }

  const Weights& weights_;
  const Shape& shape_;
  const DraftGraph& graph_;
  std::vector<float> state_;  // the draft's hidden state for the last committed position
  bool has_state_ = false;
  graph::LayerStates states_;
  Shortlist shortlist_;
};

void TrainedDraft::Head::commit_chunk(int first, std::span<const Token> tokens) {
  const auto count = static_cast<int>(tokens.size());
  for (int row = 0; row < count; ++row) {
    for (int tap = 0; tap < shape_.taps(); ++tap) {
      float* const state = executor_.value(graph_.taps)[row] + tap * shape_.hidden;
      load_state(target_.path, captured(first + row, tap), shape_.hidden, state);
      weights_.standardizer(tap).apply(target_.path, shape_.hidden, state);
    }
  }
  run(0, count, states_, graph_.taps, graph_.slots);
  const kernels::Strided<float> slots = cache_.append(first, count);
  for (int row = 0; row < count; ++row)
    std::copy_n(executor_.value(graph_.slots)[row], shape_.slot(), slots.data + row * slots.stride);
  std::copy_n(executor_.value(graph_.memory)[count - 1], shape_.width, state_.begin());
  has_state_ = true;
}

Candidates TrainedDraft::Head::draft(const Request& request) {
  // Counts the traffic: all blocks read the same keys and values, and the pointer reads its own keys.
  const std::uint64_t slots = cache_.slots().count;
  target_.work +=
      {slots * cache_.slots().stride * sizeof(float), 2 * slots * shape_.attention() * shape_.blocks};

  const DraftNode& node = request.node;
  float* const token = executor_.value(graph_.token).data;
  std::copy_n(request.input, shape_.hidden, token);
  weights_.standardizer(shape_.taps()).apply(target_.path, shape_.hidden, token);
  std::copy_n(node.index == 0 ? state_.data() : node_state(node.parent), shape_.width,
              executor_.value(graph_.state).data);
  run(cache_.slots().count, 1, states_, graph_.slots + 1, graph_.outputs);
  std::copy_n(executor_.value(graph_.next_state).data, shape_.width, node_state(node.index));
  return shortlist_.choose(executor_.linear(), executor_.value(graph_.outputs).data,
                           {request.tokens, static_cast<int>(node.path.size()), cache_.slots()},
                           request.use_lookup);
}

TrainedDraft::TrainedDraft(Weights file) : file_(std::move(file)), graph_(file_.shape) {
  const Shape& shape = file_.shape;
  layout_ = {.graph = &graph_.graph,
             .weights = graph_.bind(file_.matrices, file_.bias),
             .hidden = shape.hidden,
             .depths = shape.depths,
             .shared_layers = shape.shared_layers,
             .window = DraftCache::kSlots,
             .slot_floats = shape.slot(),
             .node_floats = shape.width};
}

std::unique_ptr<DraftHead> TrainedDraft::make_head(const Target& target, int pass_rows) const {
  return std::make_unique<Head>(target, *this, pass_rows);
}

std::size_t TrainedDraft::own_head_bytes(const Target& target) const {
  return 2 * sizeof(float) * file_.shape.width + Shortlist::bytes(target);
}

}  // namespace kinglet::speculative
