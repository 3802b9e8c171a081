// The data loader: splits off held-out sequences, and packs the others into batches, shuffled for each epoch.
#pragma once

#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::train {

struct Cursor {
  int epoch = 0;
  std::size_t next = 0;  // index in that epoch's order
};

// Whether to hold out sequence `index` of `count` (at least two), which have `tokens` tokens in total.
bool is_held_out(std::size_t index, std::size_t count, std::size_t tokens);

class BatchSchedule {
 public:
  // Fails if the corpus is too small to hold some out.
  BatchSchedule(Corpus corpus, int capacity, int virtual_tokens, std::uint64_t seed);

  Batch next(Cursor& cursor);
  std::vector<Batch> held_out(int virtual_tokens) const;

  std::span<const Token> tokens() const { return corpus_.tokens; }
  std::size_t sequences() const { return training_.size(); }
  std::size_t batches_per_epoch() const;  // a lower bound
  std::uint64_t bytes() const;
  std::uint64_t checksum() const;  // of the tokens, the loss mask and the sequence lengths

 private:
  using Sequences = std::vector<Corpus::Sequence>;

  Batch make_batch(const Sequences& sequences, std::size_t& next, int virtual_tokens) const;

  Corpus corpus_;
  int capacity_;
  int virtual_tokens_;
  std::uint64_t seed_;
  Sequences held_out_;
  Sequences training_;
  Sequences shuffled_;
  int shuffled_epoch_ = -1;
};

}  // namespace kinglet::train
