// The draft head's training loss over a batch: cross-entropy against the target's distribution, through the
// target's own LM head, plus the squared error in that head's input.
#pragma once

#include "train/tasks/draft/draft_network.h"
#include "train/tasks/draft/token_loss.h"

namespace kinglet::train {

// Over the draft tokens that lie in replies.
struct DraftMetrics {
  double nats = 0;
  std::array<int, kMaxChainLength> drafts{};  // by step in the chain
  std::array<int, kMaxChainLength> correct{};

  DraftMetrics& operator+=(const DraftMetrics& other);
  int total() const;
  double loss() const { return nats / std::max(total(), 1); }
  double first_accuracy() const { return static_cast<double>(correct[0]) / std::max(drafts[0], 1); }
};

class Objective {
 public:
  static constexpr int kChunkRows = 480;  // of draft tokens, whose logits are held at once

  Objective(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
            const ReplyDataset& replies, int capacity);

  // Call after DraftNetwork::forward(). `with_gradient` sets the gradients that its backward() needs.
  // `on_chunk` is called before each chunk, and may throw.
  DraftMetrics evaluate(const DraftBatch& batch, const DraftNetwork& network, bool with_gradient,
                        FunctionRef<void()> on_chunk = {});
  // The last call's summed loss, which those gradients belong to.
  double total_loss() const { return total_loss_; }
  Token predicted(int draft) const { return tokens_[results_[draft].predicted]; }

 private:
  void load_head();
  void load_head_rows(int first);
  void select_vocabulary(const DraftBatch& batch);
  TokenResult token_loss(const DraftBatch& batch, const DraftNetwork& network, int draft, int row,
                         int worker);
  void add_state_loss(const DraftNetwork& network, int draft, int row);
  void backward_pointer(const DraftBatch& batch, const DraftNetwork& network) const;

  Gemm& gemm_;
  speculative::Shape shape_;
  const Statistics& statistics_;
  const ReplyDataset& replies_;
  RowArena arena_;

  // The softmax is over the frequent tokens and those in the batch. Each has a column.
  std::vector<Token> tokens_;
  std::vector<int> columns_;  // by token, or -1
  Rows head_;                 // by column, for states standardized by Statistics
  std::vector<float> head_bias_;
  std::vector<float> mean_row_;  // empty until the first evaluate()
  PackedOperand packed_head_;
  PackedOperand transposed_head_;

  Rows target_states_;  // these three hold one chunk of the draft tokens
  Rows target_logits_;
  Rows logits_;
  Rows pointer_gradients_;               // [draft token][slot]
  Rows scratch_;                         // by worker
  std::vector<TokenLoss> token_losses_;  // by worker
  std::vector<TokenResult> results_;     // by draft token
  double total_loss_ = 0;
};

}  // namespace kinglet::train
