#include "train/tasks/draft/draft_batch.h"

namespace kinglet::train {

DraftBatch::DraftBatch(std::vector<RecordedReply> chosen, ChainStart from, std::mt19937_64& random)
    : exchanges(std::move(chosen)), starts(1, 0) {
  std::vector<int> lengths;  // by draft token: the length of its chain
  for (int index = 0; index < std::ssize(exchanges); ++index) {
    const auto count = static_cast<int>(exchanges[index].tokens.size());
    starts.push_back(starts.back() + count);
    for (int position = 1; position < count;) {
      const DraftToken first = {index, position};
      const int length = std::min(static_cast<int>(random() % kMaxChainLength) + 1, count - position);
      position += length;
      if (from == ChainStart::kReplies && !is_in_reply(first)) continue;
      drafts.push_back(first);
      lengths.push_back(length);
    }
  }
  steps[0] = {0, size()};
  for (int step = 1; step < kMaxChainLength; ++step) {
    const int first = size();
    for (int parent = steps[step - 1].first; parent < first; ++parent) {
      if (lengths[parent] <= step) continue;
      drafts.push_back({drafts[parent].exchange, drafts[parent].position + 1, step, parent});
      lengths.push_back(lengths[parent]);
    }
    steps[step] = {first, size() - first};
  }
}

}  // namespace kinglet::train
