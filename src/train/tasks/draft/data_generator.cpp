#include "train/tasks/draft/data_generator.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/scheduler.h"
#include "speculative/hidden_states.h"

namespace kinglet::train {
namespace {

// Many short replies teach more than a few long ones.
constexpr int kMaxReplyTokens = 160;
constexpr std::uint64_t kTokensPerFile = 8192;

}  // namespace

DataGenerator::BatchSlot::BatchSlot(const std::shared_ptr<runtime::Engine>& engine,
                                    const RecordingConfig& config, int context)
    : recording(config), sequence(engine, {.context = context}) {
  sequence.cache().set_hook(this);
}

bool DataGenerator::BatchSlot::wants(int depth) const {
  return std::ranges::count(recording.depths, depth) > 0;
}

void DataGenerator::BatchSlot::on_hidden_state(int depth, int position, const float* state) {
  if (position < first) return;  // the reused prefix, prefilled again after an eviction
  const auto depth_index = std::ranges::find(recording.depths, depth) - recording.depths.begin();
  speculative::store_state(sequence.engine().cpu_path(), state, recording.hidden_size,
                           &record.states[(position - first) * recording.token_bytes() +
                                          depth_index * speculative::state_bytes(recording.hidden_size)]);
}

DataGenerator::DataGenerator(const std::shared_ptr<runtime::Engine>& engine, const PromptSource& prompts,
                             ReplyDataset& replies, std::uint64_t seed, std::size_t max_slots)
    : engine_(*engine),
      prompts_(prompts),
      replies_(replies),
      transcript_(*engine),
      seed_(seed),
      next_request_(replies.next_request()) {
  const int context = std::min(kMaxExchangeTokens, engine->info().trained_context);
  const runtime::SequenceShape& shape =
      slots_.emplace_back(engine, replies.recording(), context).sequence.shape();
  const std::uint64_t file_bytes = kTokensPerFile * replies.recording().token_bytes();
  const std::uint64_t record_bytes = context * replies.recording().token_bytes();
  const std::uint64_t slot_bytes =
      shape.bytes_at(shape.max_cache_bytes) + shape.vocabulary * sizeof(float) + record_bytes;
  const std::uint64_t available = std::max(engine->pool().bytes_for_new_sequence(), file_bytes) - file_bytes;
  while (slots_.size() < std::min<std::uint64_t>(max_slots, available / slot_bytes))
    slots_.emplace_back(engine, replies.recording(), context);
  records_reservation_.emplace(engine, file_bytes + slots_.size() * record_bytes, "recording replies");
}

void DataGenerator::start_request(BatchSlot& slot) {
  runtime::Sequence& sequence = slot.sequence;
  std::vector<Token> prompt =
      transcript_.encode(0, prompts_.at(next_request_), runtime::Transcript::Ending::kGenerationPrompt).ids;
  const int max_prompt = sequence.context() - std::min(kMaxReplyTokens, sequence.context() / 2);
  if (std::ssize(prompt) > max_prompt)
    prompt.erase(prompt.begin() + max_prompt / 2, prompt.end() - max_prompt / 2);
  engine_.check_tokens(prompt);
  const auto length = static_cast<int>(prompt.size());
  const int shared = std::min(runtime::shared_prefix(sequence.tokens(), prompt), length - 1);
  sequence.reserve(sequence.context());
  sequence.replace(shared, std::span(prompt).subspan(shared));
  slot.first = sequence.done();
  slot.record = {.request = next_request_, .reply_start = length - slot.first};
  slot.record.states.resize((slot.record.reply_start + kMaxReplyTokens) * slot.recording.token_bytes());
  slot.sampler.emplace(engine_.cpu_path(), engine_.info().vocabulary,
                       ReplyOptions{.seed = seed_ + next_request_});
  ++next_request_;
}

void DataGenerator::step() {
  for (BatchSlot& slot : slots_) {
    if (!slot.sampler) start_request(slot);
  }
  runtime::Scheduler::step(slots_.size(), [&](std::size_t index) { return &slots_[index].sequence; });
  for (BatchSlot& slot : slots_) {
    runtime::Sequence& sequence = slot.sequence;
    if (sequence.pending() > 0) continue;
    const Token token = slot.sampler->sample(sequence.logits(), {});
    if (engine_.is_end(token) || sequence.size() == sequence.context() ||
        sequence.size() == slot.first + slot.record.reply_start + kMaxReplyTokens) {
      finish_request(slot);
    } else {
      sequence.queue({&token, 1});
    }
  }
  if (finished_tokens_ >= kTokensPerFile) flush();
}

void DataGenerator::finish_request(BatchSlot& slot) {
  slot.sampler.reset();
  const auto tokens = slot.sequence.tokens().subspan(slot.first, slot.sequence.done() - slot.first);
  if (std::ssize(tokens) < slot.record.reply_start) return;
  slot.record.tokens.assign(tokens.begin(), tokens.end());
  slot.record.states.resize(tokens.size() * slot.recording.token_bytes());
  finished_tokens_ += tokens.size();
  finished_.push_back(std::move(slot.record));
}

void DataGenerator::flush() {
  std::vector<RecordedReply> exchanges;
  exchanges.reserve(finished_.size());
  for (const Record& record : finished_)
    exchanges.push_back({record.request, record.reply_start, record.tokens, record.states});
  replies_.add(exchanges);
  finished_.clear();
  finished_tokens_ = 0;
}

std::uint64_t DataGenerator::tokens() const {
  std::uint64_t total = replies_.tokens() + finished_tokens_;
  for (const BatchSlot& slot : slots_) {
    const int processed = slot.sequence.done() - slot.first;
    if (slot.sampler && processed >= slot.record.reply_start) total += processed;
  }
  return total;
}

void DataGenerator::finish() {
  for (BatchSlot& slot : slots_) {
    if (slot.sampler) finish_request(slot);
  }
  flush();
}

}  // namespace kinglet::train
