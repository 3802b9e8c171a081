#include "runtime/speculator.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "runtime/scheduler.h"
#include "speculative/prompt_lookup.h"

namespace kinglet::runtime {

bool Speculator::can_speculate(const Sequence& sequence) {
  const DraftOptions& options = sequence.draft_options();
  return (options.lookup || options.shared || options.drafter) && sequence.pending() == 1 &&
         sequence.done() > 0;
}

// With `verification`, the shared draft head drafts. An app's Drafter may use the model, and so runs
// unlocked.
void Speculator::collect_draft_tokens(Sequence& sequence, const Round& round, Verification* verification,
                                      int max_draft_tokens) {
  const DraftOptions& options = sequence.draft_options();
  const auto drafted = [&] { return sequence.pending() - 1; };
  const auto look_up = [&] { return speculative::look_up(sequence.tokens()); };
  const auto run_drafter = [&] {
    const Stopwatch stopwatch;
    const std::optional<Drafter::Guess> draft =
        verification != nullptr
            ? verification->draft_token()
            : options.drafter->guess({sequence.tokens(), drafted(), [&] { return round.stop(); }});
    if (draft && (draft->token < 0 || draft->token >= sequence.engine().info().vocabulary))
      with_error_prefix("the drafter's guess", [&] { sequence.engine().check_tokens({&draft->token, 1}); });
    return speculative::DraftPolicy::Answer{draft, stopwatch.seconds()};
  };
  speculative::DraftPolicy::Sources sources = {.drafter_has_lookup = verification != nullptr};
  if (options.lookup) sources.lookup = look_up;
  if (options.drafter || (verification != nullptr && sequence.cache().can_draft()))
    sources.drafter = run_drafter;

  while (drafted() < max_draft_tokens && !round.stop()) {
    const std::optional<Token> token = policy_.next(sources);
    // Nothing follows an end token, so verifying it would gain nothing.
    if (!token || sequence.engine().is_end(*token)) return;
    sequence.queue({&*token, 1});
  }
}

Speculator::Outcome Speculator::run(Sequence& sequence, const Round& round) {
  speculative::PassCosts& costs = sequence.engine().runner().pass_costs();
  const int length = sequence.size();
  speculative::DraftTree tree;
  const auto draft = [&](Verification* verification, int max_rows) {
    policy_.begin(costs.costs());
    const Result<void> collected =
        guarded([&] { collect_draft_tokens(sequence, round, verification, max_rows - 1); });
    tree = speculative::DraftTree(sequence.tokens().subspan(length - 1));
    sequence.unqueue(length);
    unwrap(collected);
  };
  if (!sequence.draft_options().shared) draft(nullptr, round.max_tokens);

  Outcome outcome;
  Scheduler::step(sequence, round.stop, [&](Verification& verification) {
    const int max_rows = std::min(round.max_tokens, verification.max_rows());
    if (sequence.draft_options().shared) draft(&verification, max_rows);
    const int verified = policy_.tokens_to_verify(std::min(max_rows, tree.size()) - 1);
    tree.truncate(verified + 1);
    const Stopwatch stopwatch;
    if (!verification.run(tree, round.stop, round.on_logits)) return false;
    const auto chosen = sequence.tokens().subspan(length);
    policy_.end(verified, chosen, costs.observe(verified, stopwatch.seconds()));
    outcome = {verified, static_cast<int>(chosen.size())};
    return true;
  });
  return outcome;
}

}  // namespace kinglet::runtime
