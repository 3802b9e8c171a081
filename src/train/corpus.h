// Texts and chats as sequences of tokens that each fit in a batch.
#pragma once

#include <span>
#include <vector>

#include "kinglet/trainer.h"
#include "runtime/engine.h"

namespace kinglet::train {

struct Corpus {
  // Its `count` inputs are followed by one more token, which is only predicted. At least one is learnt.
  struct Sequence {
    std::size_t first = 0;
    int count = 0;
  };

  std::vector<Token> tokens;
  std::vector<std::uint8_t> is_learnt;  // by token
  std::vector<Sequence> sequences;
  std::vector<Sequence> held_out{};  // if none, a BatchSchedule takes some of the others
};

// `length` is the most inputs in a sequence.
Corpus read_corpus(const runtime::Engine& engine, const TrainingData& data, int length);

}  // namespace kinglet::train
