// Which sequences are held out, and which of the others each step gets.
#pragma once

#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::train {

struct Cursor {
  int pass = 0;
  std::size_t next = 0;  // in that pass's order
};

// For one of `count` pieces, at least two, that have so many tokens in all.
bool is_held_out(std::size_t index, std::size_t count, std::size_t tokens);

class BatchSchedule {
 public:
  // Refuses a corpus too small to hold some out.
  BatchSchedule(Corpus corpus, int capacity, int virtual_tokens, std::uint64_t seed);

  Batch next(Cursor& cursor);
  std::vector<Batch> held_out(int virtual_tokens) const;

  std::span<const Token> tokens() const { return corpus_.tokens; }
  std::size_t sequences() const { return trained_.size(); }
  std::size_t batches_in_pass() const;  // at the least
  std::uint64_t bytes() const;
  std::uint64_t checksum() const;  // of the tokens, and how they are cut

 private:
  using Sequences = std::vector<Corpus::Sequence>;

  Batch fill(const Sequences& sequences, std::size_t& next, int virtual_tokens) const;

  Corpus corpus_;
  int capacity_;
  int virtual_tokens_;
  std::uint64_t seed_;
  Sequences held_out_;
  Sequences trained_;
  Sequences shuffled_;
  int shuffled_pass_ = -1;
};

}  // namespace kinglet::train
