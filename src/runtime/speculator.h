// One round of speculative decoding: collects draft tokens, and offers them for the pass that the pending
// token needs anyway. Each token is sampled as usual, and a matching draft token only saves the next pass. So
// the same seed gives the same reply, whatever is drafted.
#pragma once

#include <optional>

#include "runtime/verification.h"
#include "speculative/draft_policy.h"

namespace kinglet::runtime {

class Speculator {
 public:
  struct Outcome {
    int verified = 0;  // draft tokens
    int tokens = 0;    // 0 if it was stopped, or the step was a plain one
  };

  struct Round {
    int max_tokens = 1;
    FunctionRef<bool()> stop;
    Verification::OnLogits on_logits;
  };

  static bool can_speculate(const Sequence& sequence);
  // One step of the scheduler, for a sequence with one pending token.
  Outcome run(Sequence& sequence, const Round& round);

 private:
  void collect_draft_tokens(Sequence& sequence, const Round& round, Verification* verification,
                            int max_draft_tokens);

  speculative::DraftPolicy policy_;
};

}  // namespace kinglet::runtime
