// Tokenizes texts and chats into training sequences that each fit in a batch, with a loss mask.
#pragma once

#include <span>
#include <vector>

#include "kinglet/trainer.h"
#include "runtime/engine.h"

namespace kinglet::train {

struct Corpus {
  // `count` input tokens, followed by one more that is only a target. At least one target is unmasked.
  struct Sequence {
    std::size_t first = 0;
    int count = 0;
  };

  std::vector<Token> tokens;
  std::vector<std::uint8_t> loss_mask;  // by token: 1 if it is a target of the loss
  std::vector<Sequence> sequences;
  std::vector<Sequence> held_out{};  // if empty, BatchSchedule holds out some of `sequences`
};

// `length` is the maximum number of inputs in a sequence.
Corpus read_corpus(const runtime::Engine& engine, const TrainingData& data, int length);

}  // namespace kinglet::train
