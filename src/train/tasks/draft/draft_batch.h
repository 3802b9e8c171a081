// A few exchanges as one step sees them. Each token is guessed from once, at some place in a chain of
// guesses: the first of a chain starts from the target's states, and each later one from the guess before.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "train/compute/batch.h"
#include "train/compute/compute_context.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::train {

constexpr int kLongestChain = 4;

struct DraftBatch {
  // Of the token after `position`.
  struct Guess {
    int exchange = 0;
    int position = 0;
    int link = 0;     // its place in the chain
    int parent = -1;  // the guess before it there

    int slots() const { return position - link; }  // how many tokens the target has read by then
  };

  enum class From { kAll, kReplies };  // where chains may start

  DraftBatch(std::vector<RecordedReply> chosen, From from, std::mt19937_64& random);

  int tokens() const { return starts.back(); }
  int size() const { return static_cast<int>(guesses.size()); }
  bool is_in_reply(const Guess& guess) const {
    return guess.position + 1 >= exchanges[guess.exchange].reply_from;
  }

  // Calls body(guess, worker) for each of `rows`. One exchange's share a thread, so they may add to its
  // slots.
  template <class Body>
  void for_each_by_exchange(const ComputeContext& compute, Span rows, const Body& body) const {
    compute.for_each(static_cast<int>(exchanges.size()), [&](int exchange, int worker) {
      for (int row = rows.first; row < rows.first + rows.count; ++row) {
        if (guesses[row].exchange == exchange) body(row, worker);
      }
    });
  }

  std::vector<RecordedReply> exchanges;
  std::vector<int> starts;     // of their tokens, as if they lay end to end, and then the end
  std::vector<Guess> guesses;  // by link, and then by exchange
  std::array<Span, kLongestChain> links;
};

}  // namespace kinglet::train
