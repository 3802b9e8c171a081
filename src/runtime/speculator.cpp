#include "runtime/speculator.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "speculative/prompt_lookup.h"

namespace kinglet::runtime {

bool Speculator::can_speculate(const Sequence& sequence) {
  const DraftOptions& options = sequence.draft_options();
  return (options.lookup || options.shared || options.drafter) && sequence.pending() == 1 &&
         sequence.done() > 0;
}

// With `pass_lock`, the shared draft head drafts. An app's Drafter may use the model, and so runs unlocked.
void Speculator::collect_draft_tokens(Sequence& sequence, const Round& round, PassLock* pass_lock,
                                      int max_draft_tokens) {
  const DraftOptions& options = sequence.draft_options();
  const auto drafted = [&] { return sequence.pending() - 1; };
  const auto look_up = [&] { return speculative::look_up(sequence.tokens()); };
  const auto run_drafter = [&] {
    const Stopwatch stopwatch;
    const std::optional<Drafter::Guess> draft =
        pass_lock != nullptr
            ? sequence.draft_token(*pass_lock)
            : options.drafter->guess({sequence.tokens(), drafted(), [&] { return round.stop(); }});
    if (draft && (draft->token < 0 || draft->token >= sequence.engine().info().vocabulary))
      with_error_prefix("the drafter's guess", [&] { sequence.engine().check_tokens({&draft->token, 1}); });
    return speculative::DraftPolicy::Answer{draft, stopwatch.seconds()};
  };
  speculative::DraftPolicy::Sources sources = {.drafter_has_lookup = pass_lock != nullptr};
  if (options.lookup) sources.lookup = look_up;
  if (options.drafter || (pass_lock != nullptr && sequence.can_draft())) sources.drafter = run_drafter;

  while (drafted() < max_draft_tokens && !round.stop()) {
    const std::optional<Token> token = policy_.next(sources);
    // Nothing follows an end token, so verifying it would gain nothing.
    if (!token || sequence.engine().is_end(*token)) return;
    sequence.queue({&*token, 1});
  }
}

Speculator::Outcome Speculator::run(Sequence& sequence, const Round& round) {
  Engine& engine = sequence.engine();
  const int length = sequence.size();
  int max_draft_tokens = round.max_tokens - 1;  // the pass itself yields one token
  std::optional<PassLock> pass_lock;
  std::optional<Sequence::Lease> lease;
  const auto lock_engine = [&] {
    pass_lock.emplace(engine.runner(), Phase::kDecoding);
    if (round.stop()) {  // before the cache compresses to make room
      sequence.keep_draft_tokens(0);
      return false;
    }
    lease.emplace(sequence);
    const int rows = sequence.begin_speculation(*pass_lock);
    max_draft_tokens = std::min(max_draft_tokens, rows - 1);
    return rows > 0;
  };
  if (sequence.draft_options().shared && !lock_engine()) return {};
  policy_.begin(engine.runner().pass_costs().costs());
  const Result<void> collected = guarded(
      [&] { collect_draft_tokens(sequence, round, pass_lock ? &*pass_lock : nullptr, max_draft_tokens); });
  if (!collected) sequence.keep_draft_tokens(0);
  unwrap(collected);
  if (!pass_lock && !lock_engine()) return {};
  const int verified = policy_.tokens_to_verify(std::min(max_draft_tokens, sequence.pending() - 1));
  sequence.keep_draft_tokens(verified);
  const Stopwatch stopwatch;
  if (!sequence.verify(*pass_lock, round.stop, round.on_logits)) return {};
  const auto chosen = sequence.tokens().subspan(length);
  policy_.end(verified, chosen, engine.runner().pass_costs().observe(verified, stopwatch.seconds()));
  return {verified, static_cast<int>(chosen.size())};
}

}  // namespace kinglet::runtime
