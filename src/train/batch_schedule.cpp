#include "train/batch_schedule.h"

#include "base/error.h"
#include "format/container.h"
#include "train/random.h"

namespace kinglet::train {
namespace {

constexpr std::size_t kHeldOutEvery = 10;
constexpr std::size_t kMaxHeldOutTokens = 8192;  // enough to compare adapters, and quick to measure

}  // namespace

// Held-out sequences are evenly spaced, since users' files are often ordered by time or topic.
bool is_held_out(std::size_t index, std::size_t count, std::size_t tokens) {
  const std::size_t spacing = std::min(count, std::max(kHeldOutEvery, tokens / kMaxHeldOutTokens));
  return index % spacing == spacing / 2;
}

BatchSchedule::BatchSchedule(Corpus corpus, int capacity, int virtual_tokens, std::uint64_t seed)
    : corpus_(std::move(corpus)),
      capacity_(capacity),
      virtual_tokens_(virtual_tokens),
      seed_(seed),
      held_out_(corpus_.held_out) {
  const std::size_t count = corpus_.sequences.size();
  if (count + held_out_.size() < 2) {
    fail(ErrorCode::kInvalidArgument,
         "there is too little to learn from and also hold some out. Give a few paragraphs of text, or at "
         "least two chats that have an assistant's reply.");
  }
  for (std::size_t index = 0; index < count; ++index) {
    const bool holds_out = corpus_.held_out.empty() && is_held_out(index, count, corpus_.tokens.size());
    (holds_out ? held_out_ : training_).push_back(corpus_.sequences[index]);
  }
  training_.shrink_to_fit();
}

Batch BatchSchedule::make_batch(const Sequences& sequences, std::size_t& next, int virtual_tokens) const {
  Batch batch;
  for (; next < sequences.size() && batch.rows() + virtual_tokens + sequences[next].count <= capacity_;
       ++next) {
    const auto [first, count] = sequences[next];
    batch.append(virtual_tokens, std::span(corpus_.tokens).subspan(first, count + 1), 1);
    const std::span targets = std::span(batch.targets).last(count);
    for (int index = 0; index < count; ++index) {
      if (corpus_.loss_mask[first + index + 1] == 0) targets[index] = kNoToken;
    }
  }
  return batch;
}

Batch BatchSchedule::next(Cursor& cursor) {
  if (shuffled_epoch_ != cursor.epoch) {
    std::mt19937_64 random = random_stream(seed_, cursor.epoch + 1);
    shuffled_ = training_;
    shuffle(shuffled_, random);
    shuffled_epoch_ = cursor.epoch;
  }
  Batch batch = make_batch(shuffled_, cursor.next, virtual_tokens_);
  if (cursor.next == shuffled_.size()) cursor = {cursor.epoch + 1, 0};
  return batch;
}

std::vector<Batch> BatchSchedule::held_out(int virtual_tokens) const {
  std::vector<Batch> batches;
  for (std::size_t next = 0; next < held_out_.size();)
    batches.push_back(make_batch(held_out_, next, virtual_tokens));
  return batches;
}

std::size_t BatchSchedule::batches_per_epoch() const {
  std::size_t rows = 0;
  for (const Corpus::Sequence& sequence : training_) rows += virtual_tokens_ + sequence.count;
  return (rows + capacity_ - 1) / capacity_;
}

std::uint64_t BatchSchedule::bytes() const {
  return corpus_.tokens.size() * (sizeof(Token) + 1) +
         3 * corpus_.sequences.size() * sizeof(Corpus::Sequence);
}

std::uint64_t BatchSchedule::checksum() const {
  format::Checksum checksum;
  checksum.add(std::as_bytes(std::span(corpus_.tokens)));
  checksum.add(std::as_bytes(std::span(corpus_.loss_mask)));
  for (const Corpus::Sequence& sequence : corpus_.sequences)
    checksum.add(std::as_bytes(std::span(&sequence.count, 1)));
  return checksum.value();
}

}  // namespace kinglet::train
