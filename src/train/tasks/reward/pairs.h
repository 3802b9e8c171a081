// Tokenized preference pairs, with their held-out split and their batches.
#pragma once

#include "runtime/reward/reward_input.h"
#include "train/batch_schedule.h"

namespace kinglet::train {

struct Pair {
  runtime::RewardInput chosen;
  runtime::RewardInput rejected;
  float chance = 1;       // that `chosen` is the better
  std::size_t place = 0;  // in the data

  int size() const { return chosen.size() + rejected.size(); }
};

// The Bradley-Terry loss and its derivative, where the chosen reply scores `margin` above the rejected one.
double pair_loss(float chance, double margin);
double pair_gradient(float chance, double margin);

class Pairs {
 public:
  // Each pair is truncated to fit `capacity` rows. Fails if there are too few to hold some out.
  Pairs(const runtime::Engine& engine, std::span<const Preference> preferences, int capacity,
        std::uint64_t seed);

  std::span<const Pair> held_out() const { return held_out_; }
  std::span<const Pair> trained() const { return trained_; }  // shuffled once, for all epochs
  // The leading pairs that fit in one batch.
  std::span<const Pair> batch_of(std::span<const Pair> pairs) const;
  std::span<const Pair> next(Cursor& cursor) const;

  std::size_t batches_in(std::span<const Pair> pairs) const;
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t checksum() const { return checksum_; }

 private:
  int capacity_;
  std::vector<Pair> held_out_;
  std::vector<Pair> trained_;
  std::uint64_t bytes_ = 0;
  std::uint64_t checksum_ = 0;
};

}  // namespace kinglet::train
