// The loss of one guess, and its gradient: the head's chances and the pointer's weights together, against the
// target's chances. Each thread has its own.
#pragma once

#include <span>
#include <vector>

#include "kinglet/types.h"
#include "speculative/attention.h"

namespace kinglet::train {

struct TokenResult {
  double nats = 0;
  // What is learnt from: partly that of the head alone, so that it can do without the pointer.
  double loss = 0;
  int guessed = 0;  // a column
  bool is_right = false;
};

class TokenLoss {
 public:
  // The softmax is over some of the tokens, each in a column. The frequent ones are in their own.
  struct Case {
    std::span<const Token> text;
    std::span<const int> columns;  // by token; all of the text's have one
    speculative::Slots slots;
    const float* query;           // the pointer's, and then the gates
    std::span<float> logits;      // the draft's, by column. They are replaced by their slopes.
    std::span<float> wanted;      // the target's. They are replaced by its chances.
    float* query_gradients;       // gets those of `query`
    float* similarity_gradients;  // gets those of the query times each slot's key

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
  std::vector<float> totals_;   // with the pointer's weights, for the columns of `offering_`
  std::vector<int> offering_;   // the columns that the pointer offers, each once
  std::vector<float> offered_;  // its weights, by slot
  std::vector<float> pulls_;    // the slopes of the head's log chances
};

}  // namespace kinglet::train
