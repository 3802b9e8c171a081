// Where new tokens' rows start.
#pragma once

#include "kinglet/trainer.h"
#include "train/machine.h"
#include "vocabulary/pack.h"

namespace kinglet::train {

// Each channel's mean, and its standard deviation, which is above 0.
struct Spread {
  std::vector<float> means;
  std::vector<float> deviations;

  static Spread of(Rows rows, int count, int width);
  static Spread of(const Machine& machine, graph::WeightId matrix);  // from some of its rows
};

// `tokens` is the text, in the new spelling.
vocabulary::Numbers starting_rows(const Machine& machine, const text::Extension& extension,
                                  std::span<const Token> tokens, const VocabularyOptions& options);

}  // namespace kinglet::train
