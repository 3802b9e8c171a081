// The loss and gradient of one draft token: cross-entropy of the LM head's probabilities, mixed with the
// pointer's copy weights, against the target's distribution. Each thread has its own TokenLoss.
#pragma once

#include <span>
#include <vector>

#include "kinglet/types.h"
#include "speculative/attention.h"

namespace kinglet::train {

struct TokenResult {
  double nats = 0;
  // The training loss. Part of it is the head's alone, so that the head also works without the pointer.
  double loss = 0;
  int predicted = 0;  // a column
  bool is_correct = false;
};

class TokenLoss {
 public:
  // The softmax is over a subset of the tokens, each in a column. A frequent token's column is its id.
  struct Inputs {
    std::span<const Token> text;
    std::span<const int> columns;  // by token; all of the text's have one
    speculative::Slots slots;
    const float* query;           // the pointer's, and then the gates
    std::span<float> logits;      // the draft head's, by column; replaced by their gradients
    std::span<float> target;      // the target's logits; replaced by its probabilities
    float* query_gradients;       // output: the gradient of `query`
    float* similarity_gradients;  // output: the gradient of the query's dot product with each slot's key

    int column_after(int slot) const { return columns[text[slot + 1]]; }
  };

  TokenLoss(const kernels::FloatKernels& floats, const speculative::Shape& shape, int max_columns,
            int max_slots);

  TokenResult evaluate(const Inputs& inputs);

 private:
  double head_loss(const Inputs& inputs);
  void mix_pointer(const Inputs& inputs);
  int argmax() const;
  double nats_saved_by_pointer(const Inputs& inputs) const;
  void backward(const Inputs& inputs);

  const kernels::FloatKernels& floats_;
  int frequent_;
  int pointer_keys_;                    // where they start in a slot
  float log_sum_exp_ = 0;               // of the head's softmax
  double sum_ = 1;                      // of all weights
  std::vector<float> probs_;            // the head's, by column
  std::vector<float> totals_;           // probs_ plus the pointer's weights, for pointer_columns_
  std::vector<int> pointer_columns_;    // the columns that the pointer proposes, each once
  std::vector<float> pointer_weights_;  // by slot
  std::vector<float> log_prob_grads_;   // the gradients of the head's log probabilities
};

}  // namespace kinglet::train
