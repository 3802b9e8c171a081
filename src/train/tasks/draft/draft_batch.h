// A draft head's training batch. Each exchange is cut into chains of draft tokens of random length, so each
// position is used once. A chain's first step starts from the target's hidden states, and each later one from
// the draft head's own previous state, as at inference.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "train/compute/batch.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::train {

constexpr int kMaxChainLength = 4;

struct DraftBatch {
  // Predicts the token after `position`.
  struct DraftToken {
    int exchange = 0;
    int position = 0;
    int step = 0;     // its index in the chain
    int parent = -1;  // the chain's previous draft token

    int slots() const { return position - step; }  // tokens that the target has processed by then
  };

  enum class ChainStart { kAll, kReplies };  // where chains may start

  DraftBatch(std::vector<RecordedReply> chosen, ChainStart from, std::mt19937_64& random);

  int tokens() const { return starts.back(); }
  int size() const { return static_cast<int>(drafts.size()); }
  bool is_in_reply(const DraftToken& draft) const {
    return draft.position + 1 >= exchanges[draft.exchange].reply_start;
  }

  std::vector<RecordedReply> exchanges;
  std::vector<int> starts;         // each exchange's offset in the concatenated tokens, then the total
  std::vector<DraftToken> drafts;  // sorted by step, then by exchange
  std::array<Span, kMaxChainLength> steps;
};

}  // namespace kinglet::train
