#include "speculative/imported/imported_draft.h"

#include <algorithm>

#include "speculative/hidden_states.h"
#include "speculative/imported/slot_attention.h"
#include "tensor/top_k.h"
#include "tensor/two_stage_head.h"

namespace kinglet::speculative {

using models::DrafterGraph;

// A slot holds a token's keys and values, if the drafter has any, and then the target's hidden state for it,
// from which drafting can go on after a rewind. A node's state is the same, with the drafter's own in floats.
class ImportedDraft::Head final : public DraftHead {
 public:
  Head(const Target& target, const ImportedDraft& model, int pass_rows)
      : DraftHead(target, model, pass_rows),
        imported_(model),
        drafter_(model.drafter_),
        kv_floats_(layout().node_floats - layout().hidden),
        logits_(sizeof(float) * model.logit_count()) {
    states_.push_back(
        std::make_unique<SlotAttention>(*target.path.floats, drafter_.graph.layers[0].attention, cache_));
  }

  Candidates draft(const Request& request) override;

 private:
  bool has_state() const override { return cache_.slots().count > 0; }
  void commit_chunk(int first, std::span<const Token> tokens) override;
  void wipe() override { logits_.release(); }

  SlotAttention& attention() const { return static_cast<SlotAttention&>(*states_[0]); }
  std::byte* stored_state(int position) const {
    return reinterpret_cast<std::byte*>(cache_.at(position) + kv_floats_);
  }
  void load_state_before(int position, int row) const {
    load_state(target_.path, stored_state(position - 1), layout().hidden,
               executor_.value(DrafterGraph::kState)[row]);
  }
  void run_with_own_kv(const DraftNode& node);
  Candidates choose_from_vocabulary();
  Candidates choose_from_clusters();

  const ImportedDraft& imported_;
  const DrafterGraph& drafter_;
  int kv_floats_;
  graph::LayerStates states_;
  std::array<int, kMaxRows> parents_{};  // by node
  Pages logits_;
};

void ImportedDraft::Head::commit_chunk(int first, std::span<const Token> tokens) {
  const int end = first + static_cast<int>(tokens.size());
  cache_.append(first, end - first);
  for (int position = first; position < end; ++position)
    std::copy_n(captured(position, 0), state_bytes(layout().hidden), stored_state(position));
  const int start = std::max(first, cache_.first() + 1);
  if (imported_.attention_ == nullptr || start == end) return;

  auto* const scratch = static_cast<std::int8_t*>(executor_.linear().scratch(0).kernel_scratch());
  for (int position = start; position < end; ++position) {
    float* const embedding = executor_.value(DrafterGraph::kEmbedding)[position - start];
    imported_.embedding_.read_input(target_.path, tokens[position - first], scratch, embedding);
    imported_.target_.scale_embedding(embedding);
    load_state_before(position, position - start);
  }
  attention().set_attends(false);
  run(start, end - start, states_, 0, imported_.attention_->output);
}

// The node attends to its ancestors too, whose slots are in the cache only meanwhile.
void ImportedDraft::Head::run_with_own_kv(const DraftNode& node) {
  const int root = cache_.end();
  const int position = root + static_cast<int>(node.path.size());
  cache_.append(root, kMaxRows);  // as many at every depth, so that all nodes see one window
  parents_[node.index] = node.parent;
  for (int earlier = position - 1, above = node.parent; earlier >= root; --earlier, above = parents_[above])
    std::copy_n(node_state(above), kv_floats_, cache_.at(earlier));
  attention().set_attends(true);
  run(position, 1, states_, 0, drafter_.graph.ops.back().output);
  std::copy_n(cache_.at(position), kv_floats_, node_state(node.index));
  cache_.truncate(root);
}

Candidates ImportedDraft::Head::draft(const Request& request) {
  const DraftNode& node = request.node;
  const int hidden = layout().hidden;
  std::copy_n(request.input, hidden, executor_.value(DrafterGraph::kEmbedding).data);
  if (node.index == 0) {
    load_state_before(cache_.end(), 0);
  } else {
    std::copy_n(node_state(node.parent) + kv_floats_, hidden, executor_.value(DrafterGraph::kState).data);
  }
  if (imported_.attention_ != nullptr) {
    run_with_own_kv(node);
  } else {
    // As in transformers, the query has the root's position at every depth.
    run(cache_.end(), 1, request.target_states, 0, drafter_.graph.ops.back().output);
  }
  std::copy_n(executor_.value(drafter_.next_state).data, hidden, node_state(node.index) + kv_floats_);

  return imported_.head_tokens_.empty() ? choose_from_vocabulary() : choose_from_clusters();
}

Candidates ImportedDraft::Head::choose_from_vocabulary() {
  const tensor::Matrix& head = imported_.head_.matrix;
  tensor::top_logits(*target_.path.floats, executor_.linear(), head, imported_.head_.scan,
                     executor_.value(drafter_.head_input).data, logits_.as<float>(), target_.work);
  return Candidates::from_logits(*target_.path.floats,
                                 {logits_.as<float>(), static_cast<std::size_t>(head.rows)});
}

Candidates ImportedDraft::Head::choose_from_clusters() {
  const kernels::FloatKernels& floats = *target_.path.floats;
  const int size = imported_.cluster_size();
  executor_.linear().begin_forward(imported_.head_.matrix, 1);
  executor_.linear().set(0, executor_.value(drafter_.head_input).data, 0);
  std::array<tensor::Scored, models::kMaxTopClusters> best{};
  const std::size_t count = tensor::top_k(
      floats, {executor_.value(drafter_.cluster_scores).data, imported_.head_tokens_.size() / size},
      std::span(best).first(drafter_.top_clusters));
  for (std::size_t rank = 0; rank < count; ++rank) {
    const tensor::Matrix cluster = imported_.head_.matrix.row_slice(best[rank].index * size, size);
    target_.work += cluster.work_for(1);
    executor_.linear().forward(std::array{
        tensor::QuantizedLinear::Output{cluster, nullptr, {logits_.as<float>() + rank * size, 0}}});
  }
  Candidates candidates;
  for (const auto& [index, confidence] : Candidates::from_logits(floats, {logits_.as<float>(), count * size}))
    candidates.add({imported_.head_tokens_[best[index / size].index * size + index % size], confidence});
  return candidates;
}

ImportedDraft::ImportedDraft(const format::Container& file, DrafterGraph drafter, graph::Weights weights,
                             const graph::Graph& target, const graph::Weights& target_weights)
    : drafter_(std::move(drafter)),
      target_(target),
      embedding_(target_weights[target.embedding()]),
      // Moving `weights` below leaves its elements in place.
      head_(drafter_.head == graph::kNone ? target_weights[target.head()] : weights[drafter_.head]),
      attention_(drafter_.graph.attention_op(0)) {
  const int hidden = target.hidden_size();
  const int kv_floats = attention_ == nullptr ? 0 : SlotAttention::floats(drafter_.graph.layers[0].attention);
  layout_ = {.graph = &drafter_.graph,
             .weights = std::move(weights),
             .hidden = hidden,
             .depths = {target.layer_count()},
             .window = attention_ == nullptr ? 1 : DraftCache::kSlots,
             .slot_floats = kv_floats + static_cast<int>(state_bytes(hidden) / sizeof(float)),
             .node_floats = kv_floats + hidden};
  if (drafter_.cluster_scores == graph::kNone) return;
  head_tokens_ = file.unchecked_array<Token>(kHeadTokensSection);
  const auto is_token = [&](Token token) { return token >= 0 && token < target.vocabulary(); };
  if (std::ssize(head_tokens_) != target.vocabulary() || !std::ranges::all_of(head_tokens_, is_token))
    file.fail_damaged("its LM head's tokens are not the model's");
}

int ImportedDraft::cluster_size() const {
  return target_.vocabulary() / drafter_.graph.ops[drafter_.cluster_scores].width;
}

int ImportedDraft::logit_count() const {
  return head_tokens_.empty() ? target_.vocabulary() : drafter_.top_clusters * cluster_size();
}

std::unique_ptr<DraftHead> ImportedDraft::make_head(const Target& target, int pass_rows) const {
  return std::make_unique<Head>(target, *this, pass_rows);
}

std::size_t ImportedDraft::own_head_bytes(const Target& /*target*/) const {
  return sizeof(float) * logit_count();
}

}  // namespace kinglet::speculative
