#include "train/tasks/draft/data_generator.h"

#include <algorithm>

#include "base/error.h"
#include "speculative/hidden_states.h"

namespace kinglet::train {
namespace {

// Many short replies teach more than a few long ones.
constexpr int kLongestReply = 160;
constexpr std::uint64_t kTokensInFile = 8192;

}  // namespace

DataGenerator::BatchSlot::BatchSlot(const std::shared_ptr<runtime::Engine>& engine, const Recording& kept,
                                    int context)
    : recording(kept), sequence(engine, {.context = context}) {
  sequence.set_hook(this);
}

bool DataGenerator::BatchSlot::wants(int depth) const {
  return std::ranges::count(recording.depths, depth) > 0;
}

void DataGenerator::BatchSlot::on_hidden_state(int depth, int position, const float* state) {
  const auto place = std::ranges::find(recording.depths, depth) - recording.depths.begin();
  speculative::store_state(sequence.engine().path(), state, recording.hidden_size,
                           &record.states[(position - first) * recording.token_bytes() +
                                          place * speculative::state_bytes(recording.hidden_size)]);
}

DataGenerator::DataGenerator(const std::shared_ptr<runtime::Engine>& engine, const PromptSource& requests,
                             ReplyDataset& replies, std::uint64_t seed, std::size_t seats)
    : engine_(*engine),
      requests_(requests),
      replies_(replies),
      transcript_(*engine),
      seed_(seed),
      next_request_(replies.next_request()) {
  const int context = std::min(kLongestExchange, engine->info().trained_context);
  while (seats_.size() < seats) seats_.emplace_back(engine, replies.recording(), context);
}

void DataGenerator::ask(BatchSlot& seat) {
  runtime::Sequence& sequence = seat.sequence;
  std::vector<Token> prompt =
      transcript_.encode(0, requests_.at(next_request_), runtime::Transcript::Ending::kAskForReply).ids;
  const int room = sequence.context() - std::min(kLongestReply, sequence.context() / 2);
  if (std::ssize(prompt) > room) prompt.erase(prompt.begin() + room / 2, prompt.end() - room / 2);
  engine_.check_tokens(prompt);
  const auto length = static_cast<int>(prompt.size());
  const int shared = std::min(runtime::shared_prefix(sequence.tokens(), prompt), length - 1);
  sequence.reserve(sequence.context());
  sequence.replace(shared, std::span(prompt).subspan(shared));
  seat.first = sequence.done();
  seat.record = {.request = next_request_, .reply_from = length - seat.first};
  seat.record.states.resize((seat.record.reply_from + kLongestReply) * seat.recording.token_bytes());
  seat.sampler.emplace(engine_.path(), engine_.info().vocabulary,
                       ReplyOptions{.seed = seed_ + next_request_});
  ++next_request_;
}

void DataGenerator::step() {
  for (BatchSlot& seat : seats_) {
    if (!seat.sampler) ask(seat);
  }
  runtime::Sequence::step(seats_.size(), [&](std::size_t index) { return &seats_[index].sequence; });
  for (BatchSlot& seat : seats_) {
    runtime::Sequence& sequence = seat.sequence;
    if (sequence.pending() > 0) continue;
    const Token token = seat.sampler->sample(sequence.logits(), {});
    if (engine_.is_end(token) || sequence.size() == sequence.context() ||
        sequence.size() == seat.first + seat.record.reply_from + kLongestReply) {
      close(seat);
    } else {
      sequence.queue({&token, 1});
    }
  }
  if (ended_tokens_ >= kTokensInFile) write();
}

void DataGenerator::close(BatchSlot& seat) {
  seat.sampler.reset();
  const auto tokens = seat.sequence.tokens().subspan(seat.first, seat.sequence.done() - seat.first);
  if (std::ssize(tokens) < seat.record.reply_from) return;
  seat.record.tokens.assign(tokens.begin(), tokens.end());
  seat.record.states.resize(tokens.size() * seat.recording.token_bytes());
  ended_tokens_ += tokens.size();
  ended_.push_back(std::move(seat.record));
}

void DataGenerator::write() {
  std::vector<RecordedReply> exchanges;
  exchanges.reserve(ended_.size());
  for (const Record& record : ended_)
    exchanges.push_back({record.request, record.reply_from, record.tokens, record.states});
  replies_.add(exchanges);
  ended_.clear();
  ended_tokens_ = 0;
}

std::uint64_t DataGenerator::tokens() const {
  std::uint64_t total = replies_.tokens() + ended_tokens_;
  for (const BatchSlot& seat : seats_) {
    const int read = seat.sequence.done() - seat.first;
    if (seat.sampler && read >= seat.record.reply_from) total += read;
  }
  return total;
}

void DataGenerator::finish() {
  for (BatchSlot& seat : seats_) {
    if (seat.sampler) close(seat);
  }
  write();
}

}  // namespace kinglet::train
