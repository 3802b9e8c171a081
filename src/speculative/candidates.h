// A few alternatives for the next token, each with its probability.
#pragma once

#include <array>
#include <span>

#include "base/function_ref.h"
#include "kernels/kernels.h"
#include "kinglet/draft.h"

namespace kinglet::speculative {

class Candidates {
 public:
  using Guess = Drafter::Guess;
  static constexpr int kCapacity = 8;

  // The likeliest tokens, with their softmax among themselves at the temperature of a typical reply.
  static Candidates from_logits(const kernels::FloatKernels& floats, std::span<const float> logits);

  // Adds to the token's probability. Only the likeliest kCapacity are kept.
  void add(Guess guess);
  // Drops the tokens that `is_possible` refuses, and conditions the others' probabilities on that.
  void keep_if(FunctionRef<bool(Token)> is_possible);

  float total() const;
  bool empty() const { return size_ == 0; }
  const Guess* begin() const { return guesses_.data(); }  // the likeliest first
  const Guess* end() const { return guesses_.data() + size_; }

 private:
  std::array<Guess, kCapacity> guesses_{};
  int size_ = 0;
};

}  // namespace kinglet::speculative
