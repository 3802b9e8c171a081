// Log-probabilities from a row of logits.
#pragma once

#include <span>

#include "kernels/kernels.h"
#include "kinglet/reply.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::runtime {

// What is subtracted from a logit to give its log-probability. Fails unless that is finite.
double log_sum_exp(const kernels::FloatKernels& floats, std::span<const float> logits);
// The record of a sampled token, with the `top` likeliest.
Logprob logprob_of(const kernels::FloatKernels& floats, const text::Tokenizer& tokenizer,
                   std::span<const float> logits, Token token, int top);

}  // namespace kinglet::runtime
