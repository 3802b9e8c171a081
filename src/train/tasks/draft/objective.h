// How far the draft's guesses are from the target's own choices: the shared head, and the sum of the losses.
#pragma once

#include "train/tasks/draft/draft_network.h"
#include "train/tasks/draft/token_loss.h"

namespace kinglet::train {

// Over the guesses that lie in replies.
struct DraftMetrics {
  double nats = 0;
  std::array<int, kLongestChain> guesses{};  // by link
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

  void read_head();  // again, if the statistics have changed
  // After DraftNetwork::forward(). If it `learns`, it sets the slopes that DraftNetwork::backward() needs.
  DraftMetrics measure(const DraftBatch& lesson, const DraftNetwork& student, bool learns);
  // The sum that those slopes are the gradient of, in the last call.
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

  // The softmax is over the frequent tokens and the lesson's own. Each has a column.
  std::vector<Token> tokens_;
  std::vector<int> columns_;  // by token, or -1
  Rows head_;                 // by column, in the units of Statistics
  std::vector<float> head_bias_;
  std::vector<float> mean_row_;
  Packed forward_;
  Packed backward_;

  Rows finals_;  // these three for a part of the guesses
  Rows wanted_;
  Rows logits_;
  Rows pointer_gradients_;          // [guess][slot]
  Rows scratch_;                    // by worker
  std::vector<TokenLoss> judges_;   //
  std::vector<TokenResult> marks_;  // by guess
  double total_loss_ = 0;
};

}  // namespace kinglet::train
