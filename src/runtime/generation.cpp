#include "runtime/generation.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::runtime {
namespace {

std::size_t checked_max_tokens(const Sequence& sequence, std::span<const Token> prompt,
                               const ReplyOptions& options) {
  if (prompt.empty())
    fail(ErrorCode::kInvalidArgument, "the prompt is empty, so there is nothing to continue");
  sequence.check(prompt, 1);
  if (options.max_tokens < 0)
    fail(ErrorCode::kInvalidArgument, "max_tokens must be 0 (no limit) or more, not {}", options.max_tokens);
  const int context = sequence.shape().design.context;
  return options.max_tokens > 0 ? std::min(options.max_tokens, context) : context;
}

}  // namespace

void Conversation::interrupt() noexcept {
  if (running != nullptr) running->end(FinishReason::kCancelled);
}

Generation::Generation(std::shared_ptr<Conversation> conversation, std::span<const Token> prompt,
                       const ReplyOptions& options, std::vector<Message> history)
    : conversation_(std::move(conversation)),
      sampler_(std::in_place, sequence().engine().path(), sequence().engine().info().vocabulary, options),
      history_(std::move(history)),
      max_tokens_(checked_max_tokens(sequence(), prompt, options)),
      stream_(options.stop, max_tokens_ * sequence().engine().longest_token()) {
  tokens_.reserve(max_tokens_);
  conversation_->interrupt();
  sequence().replace(prompt);
  stats_.prompt_tokens = sequence().size();
  stats_.reused_tokens = sequence().done();
  conversation_->running = this;
}

void Generation::step(std::size_t count, FunctionRef<Generation&(std::size_t)> at) {
  const Clock::time_point began = Clock::now();

  const auto none_wanted = [&] {
    for (std::size_t index = 0; index < count; ++index) {
      if (at(index).is_wanted()) return false;
    }
    return true;
  };
  Sequence::step(
      count, [&](std::size_t index) { return at(index).is_wanted() ? &at(index).sequence() : nullptr; },
      none_wanted);
  for (std::size_t index = 0; index < count; ++index) {
    if (at(index).is_wanted()) at(index).after_pass(began);
  }
}

void Generation::after_pass(Clock::time_point began) noexcept {
  const bool in_prompt = tokens_.empty();
  if (in_prompt) progress_ = static_cast<double>(sequence().done()) / sequence().size();
  if (sequence().pending() == 0) {
    end_if_failed(guarded([this] { sample(); }));
    if (!in_prompt) ++stats_.decoded_tokens;
  }
  (in_prompt ? stats_.prompt_seconds : stats_.decode_seconds) +=
      std::chrono::duration<double>(Clock::now() - began).count();
}

void Generation::sample() {
  const Engine& engine = sequence().engine();
  const Token token = sampler_->sample(sequence().logits(), sequence().tokens());
  tokens_.push_back(token);
  sequence().queue({&token, 1});
  const bool is_end = std::ranges::count(engine.description().end_tokens, token) > 0;
  if (!is_end && !engine.tokenizer().is_special(token)) stream_.push(engine.tokenizer().bytes(token));

  const bool is_full =
      sequence().shape().design.is_full() && sequence().size() == sequence().shape().design.context;
  if (!is_end && !stream_.stopped() && tokens_.size() < max_tokens_ && !is_full) return;
  stream_.finish();
  if (is_end || stream_.stopped()) return end(FinishReason::kStop);
  end(tokens_.size() == max_tokens_ ? FinishReason::kLength : FinishReason::kContextFull);
}

void Generation::end_if_failed(Result<void> result) noexcept {
  if (result) return;
  status_ = std::move(result);
  end(FinishReason::kError);
}

void Generation::end_if_cancelled() noexcept {
  if (!is_wanted()) end(FinishReason::kCancelled);
}

void Generation::end(FinishReason reason) noexcept {
  if (!is_running()) return;
  reason_ = reason;
  if (Result<void> recorded = guarded([this] { record(); }); !recorded) {
    status_ = std::move(recorded);
    reason_ = FinishReason::kError;
  }
  conversation_->running = nullptr;
  conversation_.reset();
  sampler_.reset();
  history_.clear();
}

void Generation::record() {
  const bool cancelled = reason_ == FinishReason::kCancelled;
  const std::string_view written = cancelled ? text() : stream_.text();
  if (history_.empty() || (written.empty() && (cancelled || reason_ == FinishReason::kError))) return;
  history_.back().content += written;
  conversation_->messages = std::move(history_);
}

std::vector<Message> Generation::history_so_far() const {
  if (text().empty()) return conversation_->messages;
  std::vector<Message> history = history_;
  history.back().content += text();
  return history;
}

std::optional<Event> Generation::poll() noexcept {
  end_if_cancelled();
  if (reason_ != FinishReason::kCancelled) {
    if (progress_)
      return Event{.kind = Event::Kind::kProgress, .progress = *std::exchange(progress_, std::nullopt)};
    if (const std::string_view fresh = stream_.text().substr(shown_); !fresh.empty()) {
      shown_ += fresh.size();
      return Event{.kind = Event::Kind::kText, .text = fresh};
    }
  }
  if (is_running() || std::exchange(end_shown_, true)) return std::nullopt;
  return Event{.kind = Event::Kind::kEnd};
}

std::optional<Event> Generation::next() noexcept {
  for (;;) {
    if (std::optional<Event> event = poll(); event || !is_running()) return event;
    end_if_failed(guarded([this] { step(1, [this](std::size_t) -> Generation& { return *this; }); }));
  }
}

}  // namespace kinglet::runtime
