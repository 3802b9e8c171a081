#include "train/tasks/draft/objective.h"

#include <numeric>

namespace kinglet::train {
namespace {

// Weights the mean squared error in the LM head's input, which prevents memorizing a small dataset.
constexpr float kStateLossWeight = 8;

}  // namespace

DraftMetrics& DraftMetrics::operator+=(const DraftMetrics& other) {
  nats += other.nats;
  for (int step = 0; step < kMaxChainLength; ++step) {
    drafts[step] += other.drafts[step];
    correct[step] += other.correct[step];
  }
  return *this;
}

int DraftMetrics::total() const { return std::accumulate(drafts.begin(), drafts.end(), 0); }

Objective::Objective(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
                     const ReplyDataset& replies, int capacity)
    : gemm_(gemm),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      tokens_(shape.frequent),
      columns_(replies.recording().vocabulary, -1),
      head_(arena_.make(shape.frequent + capacity, shape.hidden)),
      head_bias_(shape.frequent + capacity),
      packed_head_(gemm.make_operand(shape.frequent + capacity, shape.hidden)),
      transposed_head_(gemm.make_operand(shape.hidden, shape.frequent + capacity)),
      target_states_(arena_.make(kChunkRows, shape.hidden)),
      target_logits_(arena_.make(kChunkRows, shape.frequent + capacity)),
      logits_(arena_.make(kChunkRows, shape.frequent + capacity)),
      pointer_gradients_(arena_.make(capacity, kMaxExchangeTokens)),
      scratch_(arena_.make(gemm.compute().workers.count(), shape.hidden)),
      token_losses_(gemm.compute().workers.count(),
                    TokenLoss(gemm.floats(), shape, shape.frequent + capacity, kMaxExchangeTokens)),
      results_(capacity) {
  std::iota(tokens_.begin(), tokens_.end(), 0);
  std::iota(columns_.begin(), columns_.begin() + shape.frequent, 0);
}

// Subtracts the mean row, which changes no softmax and would only coarsen the rows' quantization.
void Objective::load_head() {
  mean_row_.resize(shape_.hidden);
  load_head_rows(0);
  const std::vector<float> shares(shape_.frequent, -1 / static_cast<float>(shape_.frequent));
  gemm_.floats().add_weighted(shares.data(), {head_.data, false, head_.stride, shape_.frequent},
                              shape_.hidden, mean_row_.data());
  load_head_rows(0);
}

void Objective::load_head_rows(int first) {
  const ComputeContext& compute = gemm_.compute();
  const kernels::FloatKernels& floats = gemm_.floats();
  compute.for_each_row(static_cast<int>(tokens_.size()) - first, [&](int index, int worker) {
    const int column = first + index;
    float* const row = head_[column];
    tensor::read_row(compute.path, compute.weights[compute.graph.head()].matrix, tokens_[column],
                     reinterpret_cast<std::int8_t*>(scratch_[worker]), row);
    head_bias_[column] = tensor::dot(floats, row, statistics_.final_means.data(), shape_.hidden);
    floats.multiply(row, statistics_.final_deviations.data(), shape_.hidden, row);
    floats.add(row, mean_row_.data(), shape_.hidden, row);
  });
}

void Objective::select_vocabulary(const DraftBatch& batch) {
  for (; std::ssize(tokens_) > shape_.frequent; tokens_.pop_back()) columns_[tokens_.back()] = -1;
  for (const RecordedReply& exchange : batch.exchanges) {
    for (const Token token : exchange.tokens) {
      if (columns_[token] >= 0) continue;
      columns_[token] = static_cast<int>(tokens_.size());
      tokens_.push_back(token);
    }
  }
  load_head_rows(shape_.frequent);
}

TokenResult Objective::token_loss(const DraftBatch& batch, const DraftNetwork& network, int draft, int row,
                                  int worker) {
  const DraftBatch::DraftToken& token = batch.drafts[draft];
  return token_losses_[worker].evaluate(
      {.text = batch.exchanges[token.exchange].tokens.first(token.position + 1),
       .columns = columns_,
       .slots = network.slots_for(batch, token),
       .query = network.outputs().value[draft] + shape_.hidden,
       .logits = {logits_[row], tokens_.size()},
       .target = {target_logits_[row], tokens_.size()},
       .query_gradients = network.outputs().grad[draft] + shape_.hidden,
       .similarity_gradients = pointer_gradients_[draft]});
}

void Objective::add_state_loss(const DraftNetwork& network, int draft, int row) {
  const float share = kStateLossWeight / static_cast<float>(shape_.hidden);
  const float* const output = network.outputs().value[draft];
  float* const grads = network.outputs().grad[draft];
  float* const error = target_states_[row];
  for (int i = 0; i < shape_.hidden; ++i) {
    error[i] = output[i] - error[i];
    grads[i] += 2 * share * error[i];
  }
  results_[draft].loss += share * tensor::dot(gemm_.floats(), error, error, shape_.hidden);
}

void Objective::backward_pointer(const DraftBatch& batch, const DraftNetwork& network) const {
  const Rows grads = network.slots().grad;
  gemm_.compute().for_each_row(batch.tokens(),
                               [&](int row, int) { std::fill_n(grads[row], shape_.slot(), 0.0F); });
  // One exchange's draft tokens accumulate into the same slots, so they share a thread.
  gemm_.compute().for_each(static_cast<int>(batch.exchanges.size()), [&](int exchange, int) {
    const Rows keys = grads.from(batch.starts[exchange], 2 * shape_.attention());
    for (int row = 0; row < batch.size(); ++row) {
      if (batch.drafts[row].exchange != exchange) continue;
      gemm_.floats().gemm({pointer_gradients_[row],
                           1,
                           0,
                           {network.outputs().value[row] + shape_.hidden, 0},
                           keys.out(),
                           batch.drafts[row].slots(),
                           1,
                           speculative::kPointerSize,
                           true});
    }
  });
}

DraftMetrics Objective::evaluate(const DraftBatch& batch, const DraftNetwork& network, bool with_gradient,
                                 FunctionRef<void()> on_chunk) {
  const ComputeContext& compute = gemm_.compute();
  if (mean_row_.empty()) load_head();
  select_vocabulary(batch);
  const MatrixView head = {head_, static_cast<int>(tokens_.size()), shape_.hidden};
  gemm_.pack(head, packed_head_);
  if (with_gradient) gemm_.pack(head.transposed(), transposed_head_);
  for (int first = 0; first < batch.size(); first += kChunkRows) {
    if (on_chunk) on_chunk();
    const int rows = std::min(kChunkRows, batch.size() - first);
    compute.for_each_row(rows, [&](int row, int) {
      const DraftBatch::DraftToken& draft = batch.drafts[first + row];
      float* const state = target_states_[row];
      replies_.read_state(batch.exchanges[draft.exchange], draft.position, compute.graph.layer_count(),
                          state);
      for (int i = 0; i < shape_.hidden; ++i)
        state[i] = (state[i] - statistics_.final_means[i]) / statistics_.final_deviations[i];
    });
    gemm_.multiply({target_states_, rows, shape_.hidden}, packed_head_, target_logits_, head_bias_.data());
    gemm_.multiply({network.outputs().value.from(first, 0), rows, shape_.hidden}, packed_head_, logits_,
                   head_bias_.data());
    compute.for_each_row(rows, [&](int row, int worker) {
      results_[first + row] = token_loss(batch, network, first + row, row, worker);
    });
    if (!with_gradient) continue;
    gemm_.multiply({logits_, rows, head.rows}, transposed_head_, network.outputs().grad.from(first, 0));
    compute.for_each_row(rows, [&](int row, int) { add_state_loss(network, first + row, row); });
  }
  if (with_gradient) backward_pointer(batch, network);

  DraftMetrics metrics;
  total_loss_ = 0;
  for (int row = 0; row < batch.size(); ++row) {
    const DraftBatch::DraftToken& draft = batch.drafts[row];
    total_loss_ += results_[row].loss;
    if (!batch.is_in_reply(draft)) continue;
    metrics.nats += results_[row].nats;
    ++metrics.drafts[draft.step];
    metrics.correct[draft.step] += results_[row].is_correct ? 1 : 0;
  }
  return metrics;
}

}  // namespace kinglet::train
