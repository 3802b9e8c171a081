// The draft head's training loss over a batch: cross-entropy against the target's distribution, through the
// target's own LM head, plus the squared error in that head's input.
#pragma once

#include "train/tasks/draft/draft_network.h"
#include "train/tasks/draft/token_loss.h"

namespace kinglet::train {

// Over the draft tokens that lie in replies.
struct DraftMetrics {
  double nats = 0;
  std::array<int, kLongestChain> guesses{};  // by step in the chain
  std::array<int, kLongestChain> right{};

  DraftMetrics& operator+=(const DraftMetrics& other);
  int total() const;
  double loss() const { return nats / std::max(total(), 1); }
  double first_right() const { return static_cast<double>(right[0]) / std::max(guesses[0], 1); }
};

class Objective {
 public:
  Objective(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
            const ReplyDataset& replies, int capacity);

  void read_head();  // call again if the statistics change
  // Call after DraftNetwork::forward(). `with_gradient` sets the gradients that its backward() needs.
  DraftMetrics measure(const DraftBatch& lesson, const DraftNetwork& student, bool learns);
  // The last call's summed loss, which those gradients belong to.
  double total_loss() const { return total_loss_; }
  Token guessed(int guess) const { return tokens_[marks_[guess].guessed]; }

 private:
  void read_head_rows(int first);
  void choose_tokens(const DraftBatch& lesson);
  TokenResult judge(const DraftBatch& lesson, const DraftNetwork& student, int guess, int row, int worker);
  void add_state_error(const DraftNetwork& student, int guess, int row);
  void backward_pointer(const DraftBatch& lesson, const DraftNetwork& student) const;

  Gemm& gemm_;
  speculative::Shape shape_;
  const Statistics& statistics_;
  const ReplyDataset& replies_;
  RowArena tables_;

  // The softmax is over the frequent tokens and those in the batch. Each has a column.
  std::vector<Token> tokens_;
  std::vector<int> columns_;  // by token, or -1
  Rows head_;                 // by column, for states standardized by Statistics
  std::vector<float> head_bias_;
  std::vector<float> mean_row_;
  Packed forward_;
  Packed backward_;

  Rows finals_;  // these three hold one chunk of the draft tokens
  Rows wanted_;
  Rows logits_;
  Rows pointer_gradients_;          // [draft token][slot]
  Rows scratch_;                    // by worker
  std::vector<TokenLoss> judges_;   // by worker
  std::vector<TokenResult> marks_;  // by draft token
  double total_loss_ = 0;
};

}  // namespace kinglet::train
