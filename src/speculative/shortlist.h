// Picks draft tokens from a vocabulary shortlist. The whole LM head would cost more than the rest of the
// draft, so it scores only the lowest ids, which tokenizers give to frequent tokens, and the text's tokens.
#pragma once

#include <span>
#include <vector>

#include "speculative/attention.h"
#include "speculative/candidates.h"
#include "tensor/quantized_linear.h"

namespace kinglet::speculative {

// What a draft head borrows from its target model.
struct Target {
  const kernels::Kernels& path;
  const tensor::Matrix& head;
  Workers& workers;
  int threads;
  Work& work;  // accumulates the draft's traffic
};

class Shortlist {
 public:
  struct Context {
    std::span<const Token> tokens;
    int drafted = 0;
    Slots slots;  // they end just before the last token that is not a draft
  };

  Shortlist(const Target& target, const Shape& shape);
  static std::size_t bytes(const Target& target);

  // `outputs` are the draft's: see Shape::outputs().
  Candidates choose(tensor::QuantizedLinear& linear, const float* outputs, const Context& context,
                    bool use_lookup);
  void wipe();

 private:
  void collect_candidates(const Context& context);
  void compute_logits(tensor::QuantizedLinear& linear, const float* state);
  float softmax_lm_head();
  float add_pointer(const float* query, const Context& context, float log_total);

  Target target_;
  const Shape& shape_;
  int frequent_;                     // rounded up to a whole panel
  std::vector<int> positions_;       // in the text, which the pointer considers
  std::vector<Token> rare_;          // the tokens that follow them, other than the frequent
  std::vector<int> panels_;          // the LM head's panels that hold those
  std::vector<float> logits_;        // by token, for the frequent and the rare
  std::vector<float> weights_;       //
  std::vector<float> similarities_;  // by slot
};

}  // namespace kinglet::speculative
