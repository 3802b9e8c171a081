#include "train/tasks/draft/draft_batch.h"

namespace kinglet::train {

DraftBatch::DraftBatch(std::vector<RecordedReply> chosen, From from, std::mt19937_64& random)
    : exchanges(std::move(chosen)), starts(1, 0) {
  std::vector<int> lengths;  // by draft token: the length of its chain
  for (int index = 0; index < std::ssize(exchanges); ++index) {
    const auto count = static_cast<int>(exchanges[index].tokens.size());
    starts.push_back(starts.back() + count);
    for (int position = 1; position < count;) {
      const Guess first = {index, position};
      const int length = std::min(static_cast<int>(random() % kLongestChain) + 1, count - position);
      position += length;
      if (from == From::kReplies && !is_in_reply(first)) continue;
      guesses.push_back(first);
      lengths.push_back(length);
    }
  }
  links[0] = {0, size()};
  for (int link = 1; link < kLongestChain; ++link) {
    const int first = size();
    for (int parent = links[link - 1].first; parent < first; ++parent) {
      if (lengths[parent] <= link) continue;
      guesses.push_back({guesses[parent].exchange, guesses[parent].position + 1, link, parent});
      lengths.push_back(lengths[parent]);
    }
    links[link] = {first, size() - first};
  }
}

}  // namespace kinglet::train
