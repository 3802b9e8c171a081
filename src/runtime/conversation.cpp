#include "runtime/conversation.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/generation.h"

namespace kinglet::runtime {
namespace {

void truncate_to_shared_prefix(Sequence& sequence, std::span<const Token> tokens, bool is_deletion) {
  const int shared = shared_prefix(sequence.tokens(), tokens);
  if (!is_deletion && shared < sequence.size()) sequence.cache().mark_reply(shared);
  sequence.truncate(shared, shared);
}

}  // namespace

Conversation::Conversation(const std::shared_ptr<Engine>& engine, const SessionOptions& options,
                           Transcript initial)
    : transcript(std::move(initial)),
      sequence(engine, options,
               transcript->prompt_prefix({.kept = transcript->messages().size()}).system_tokens) {}

Conversation::Conversation(const Conversation& original)
    : transcript(original.transcript),
      paused(original.reply_so_far()),
      sequence(original.sequence),
      draft_policy(original.draft_policy),
      has_unanswered_tokens(original.has_unanswered_tokens) {}

void Conversation::begin_prompt(std::span<const Token> prompt, int system_tokens,
                                FunctionRef<void()> reserve) {
  if (prompt.empty())
    fail(ErrorCode::kInvalidArgument, "the prompt is empty, so there is nothing to continue");
  sequence.check_length(prompt.size() + 1);
  const int shared = shared_prefix(sequence.tokens(), prompt);
  // A copy, since `prompt` may be a view of the sequence's own tokens.
  const std::vector<Token> rest(prompt.begin() + shared, prompt.end());
  sequence.engine().check_tokens(rest);
  reserve();
  SequenceCache& cache = sequence.cache();
  cache.prepare_reply();
  if (transcript) cache.pin_system_prompt(system_tokens);

  interrupt();
  // A chat's tokens are dropped here by a new reply or the template, not deleted, so a cheap rewind will do.
  if (transcript) cache.mark_reply(shared);
  sequence.replace(shared, rest);
  cache.rebuild_if_overcompressed();
  cache.reuse_prefix();
  cache.mark_reply(sequence.size());
  cache.begin_reply();
}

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
  return running != nullptr ? running->as_paused() : paused;
}

HistoryEdit Conversation::history_so_far() const {
  std::optional<PausedReply> reply = reply_so_far();
  if (!reply || reply->shown.empty()) return {.kept = transcript->messages().size()};
  return std::move(*reply).history_if_cancelled();
}

void Conversation::set_messages(std::vector<Message> messages) {
  HistoryEdit history = {.added = std::move(messages)};
  Prompt prefix = transcript->prompt_prefix(history);
  sequence.cache().pin_system_prompt(prefix.system_tokens);
  interrupt();
  // A template may rewrite earlier turns, but that does not count as a deletion.
  const auto earlier = transcript->messages();
  const bool only_adds = std::ranges::mismatch(earlier, history.added).in1 == earlier.end();
  truncate_to_shared_prefix(sequence, prefix.encoded.ids, !only_adds || has_unanswered_tokens);
  transcript->replace(std::move(history.added));
  transcript->set_last_prompt(std::move(prefix));
  has_unanswered_tokens = false;
}

// Deferred until needed, since a retry of a cancelled reply can reuse these tokens.
void Conversation::drop_unanswered_tokens() {
  if (!has_unanswered_tokens) return;
  truncate_to_shared_prefix(
      sequence, transcript->prompt_prefix({.kept = transcript->messages().size()}).encoded.ids, true);
  has_unanswered_tokens = false;
}

}  // namespace kinglet::runtime
