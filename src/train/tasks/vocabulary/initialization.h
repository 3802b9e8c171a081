// Initializes new tokens' embedding and LM head rows: from the base tokens that they merge, or at random.
#pragma once

#include "kinglet/trainer.h"
#include "train/compute/compute_context.h"
#include "vocabulary/pack.h"

namespace kinglet::train {

// Each channel's mean, and its standard deviation, which is above 0.
struct ChannelStats {
  std::vector<float> means;
  std::vector<float> deviations;

  static ChannelStats of(Rows rows, int count, int width);
  static ChannelStats of(const ComputeContext& compute, graph::WeightId matrix);  // from a sample of rows
};

// `tokens` is the text, tokenized with the extended vocabulary.
vocabulary::TokenRows initial_rows(const ComputeContext& compute, const text::Extension& extension,
                                   std::span<const Token> tokens, const VocabularyOptions& options);

}  // namespace kinglet::train
