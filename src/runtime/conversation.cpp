#include "runtime/conversation.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/generation.h"

namespace kinglet::runtime {
namespace {

void keep_shared_tokens(Sequence& sequence, std::span<const Token> tokens, bool deletes) {
  const int shared = shared_prefix(sequence.tokens(), tokens);
  if (!deletes && shared < sequence.size()) sequence.mark_reply(shared);
  sequence.truncate(shared, shared);
}

}  // namespace

Conversation::Conversation(const std::shared_ptr<Engine>& engine, const SessionOptions& options,
                           Transcript opening)
    : transcript(std::move(opening)),
      sequence(engine, options, transcript->opening({.kept = transcript->messages().size()}).system_tokens) {}

Conversation::Conversation(const Conversation& original)
    : transcript(original.transcript),
      paused(original.reply_so_far()),
      sequence(original.sequence),
      speculator(original.speculator),
      has_unanswered_tokens(original.has_unanswered_tokens) {}

void Conversation::interrupt() noexcept {
  if (running != nullptr) running->end(FinishReason::kCancelled);
  if (!paused) return;
  if (transcript) {
    has_unanswered_tokens =
        paused->shown.empty() || !guarded([this] { transcript->apply(history_so_far()); });
  }
  paused.reset();
}

void Conversation::end_cancelled_reply() const noexcept {
  if (running != nullptr) running->end_if_cancelled();
}

std::optional<PausedReply> Conversation::reply_so_far() const {
  return running != nullptr ? running->so_far() : paused;
}

HistoryEdit Conversation::history_so_far() const {
  std::optional<PausedReply> reply = reply_so_far();
  if (!reply || reply->shown.empty()) return {.kept = transcript->messages().size()};
  return std::move(*reply).history_if_cancelled();
}

void Conversation::set_messages(std::vector<Message> messages) {
  HistoryEdit history = {.added = std::move(messages)};
  Prompt opening = transcript->opening(history);
  sequence.pin_system_prompt(opening.system_tokens);
  interrupt();
  // A template may rewrite earlier turns, but that does not count as a deletion.
  const auto earlier = transcript->messages();
  const bool only_adds = std::ranges::mismatch(earlier, history.added).in1 == earlier.end();
  keep_shared_tokens(sequence, opening.encoded.ids, !only_adds || has_unanswered_tokens);
  transcript->replace(std::move(history.added));
  transcript->remember(std::move(opening));
  has_unanswered_tokens = false;
}

// Deferred until needed, since a retry of a cancelled reply can reuse these tokens.
void Conversation::drop_unanswered_tokens() {
  if (!has_unanswered_tokens) return;
  keep_shared_tokens(sequence, transcript->opening({.kept = transcript->messages().size()}).encoded.ids,
                     true);
  has_unanswered_tokens = false;
}

}  // namespace kinglet::runtime
