#include "runtime/speculator.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "speculative/prompt_lookup.h"

namespace kinglet::runtime {

bool Speculator::has_work(const Sequence& sequence) {
  const DraftOptions& options = sequence.draft_options();
  return (options.lookup || options.shared || options.drafter) && sequence.pending() == 1 &&
         sequence.done() > 0;
}

// With `pass_lock`, the shared draft head drafts. An app's Drafter may use the model, and so runs unlocked.
void Speculator::gather(Sequence& sequence, const Round& round, Engine::PassLock* turn, int most) {
  const DraftOptions& options = sequence.draft_options();
  const auto guessed = [&] { return sequence.pending() - 1; };
  const auto look_up = [&] { return speculative::look_up(sequence.tokens()); };
  const auto ask = [&] {
    const Stopwatch stopwatch;
    const std::optional<Drafter::Guess> guess =
        turn != nullptr
            ? sequence.guess(*turn)
            : options.drafter->guess({sequence.tokens(), guessed(), [&] { return round.stop(); }});
    if (guess && (guess->token < 0 || guess->token >= sequence.engine().info().vocabulary))
      about("the drafter's guess", [&] { sequence.engine().check_tokens({&guess->token, 1}); });
    return speculative::DraftPolicy::Answer{guess, stopwatch.seconds()};
  };
  speculative::DraftPolicy::Sources sources = {.drafter_looks_up = turn != nullptr};
  if (options.lookup) sources.lookup = look_up;
  if (options.drafter || (turn != nullptr && sequence.can_draft())) sources.drafter = ask;

  while (guessed() < most && !round.stop()) {
    const std::optional<Token> token = policy_.next(sources);
    // Nothing follows an end token, so verifying it would gain nothing.
    if (!token || sequence.engine().is_end(*token)) return;
    sequence.queue({&*token, 1});
  }
}

Speculator::Outcome Speculator::run(Sequence& sequence, const Round& round) {
  Engine& engine = sequence.engine();
  const int length = sequence.size();
  int most = round.max_tokens - 1;  // the pass itself yields one token
  std::optional<Engine::PassLock> turn;
  std::optional<Sequence::Lease> lease;
  const auto take_turn = [&] {
    turn.emplace(engine, Phase::kDecoding);
    if (round.stop()) {  // before the cache compresses to make room
      sequence.keep_draft_tokens(0);
      return false;
    }
    lease.emplace(sequence);
    const int rows = sequence.make_room(*turn);
    most = std::min(most, rows - 1);
    return rows > 0;
  };
  if (sequence.draft_options().shared && !take_turn()) return {};
  policy_.begin(engine.pass_costs().costs());
  const Result<void> gathered = guarded([&] { gather(sequence, round, turn ? &*turn : nullptr, most); });
  if (!gathered) sequence.keep_draft_tokens(0);
  unwrap(gathered);
  if (!turn && !take_turn()) return {};
  const int checked = policy_.worth_checking(std::min(most, sequence.pending() - 1));
  sequence.keep_draft_tokens(checked);
  const Stopwatch stopwatch;
  if (!sequence.verify(*turn, round.stop, round.take)) return {};
  const auto chosen = sequence.tokens().subspan(length);
  policy_.end(checked, chosen, engine.pass_costs().observe(checked, stopwatch.seconds()));
  return {checked, static_cast<int>(chosen.size())};
}

}  // namespace kinglet::runtime
