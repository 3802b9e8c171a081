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
  int guessed = 0;  // a column
  bool is_right = false;
};

class TokenLoss {
 public:
  // The softmax is over a subset of the tokens, each in a column. A frequent token's column is its id.
  struct Case {
    std::span<const Token> text;
    std::span<const int> columns;  // by token; all of the text's have one
    speculative::Slots slots;
    const float* query;           // the pointer's, and then the gates
    std::span<float> logits;      // the draft head's, by column; replaced by their gradients
    std::span<float> wanted;      // the target's logits; replaced by its probabilities
    float* query_gradients;       // output: the gradient of `query`
    float* similarity_gradients;  // output: the gradient of the query's dot product with each slot's key

    int column_after(int slot) const { return columns[text[slot + 1]]; }
  };

  TokenLoss(const kernels::FloatKernels& floats, const speculative::Shape& shape, int max_columns,
            int max_slots);

  TokenResult judge(const Case& given);

 private:
  double weigh_by_head(const Case& given);
  void weigh_by_pointer(const Case& given);
  int likeliest() const;
  double nats_saved_by_pointer(const Case& given) const;
  void backward_through(const Case& given);

  const kernels::FloatKernels& floats_;
  int frequent_;
  int pointer_keys_;            // where they start in a slot
  float log_total_ = 0;         // of the head's softmax
  double sum_ = 1;              // of all weights
  std::vector<float> chances_;  // the head's, by column
  std::vector<float> totals_;   // probs_ plus the pointer's weights, for pointer_columns_
  std::vector<int> offering_;   // the columns that the pointer proposes, each once
  std::vector<float> offered_;  // by slot
  std::vector<float> pulls_;    // the gradients of the head's log probabilities
};

}  // namespace kinglet::train
