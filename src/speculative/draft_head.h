// A shared draft at work for one session. It hears the target's states in each pass, keeps a slot for each of
// the latest tokens, and guesses from those. Whoever calls it has the model's turn, or is only forgetting.
#pragma once

#include <span>
#include <vector>

#include "speculative/draft_cache.h"
#include "speculative/draft_file.h"
#include "speculative/draft_linear.h"
#include "speculative/shortlist.h"

namespace kinglet::speculative {

class DraftHead final : public graph::HiddenStateHook {
 public:
  // Borrows both. `pass_rows` is the most positions that it hears of between two calls to learn().
  DraftHead(const Target& target, const Weights& weights, int pass_rows);
  static std::size_t bytes(const Target& target, const Shape& shape, int pass_rows);

  const Weights& weights() const { return weights_; }
  bool wants(int depth) const override;
  void on_hidden_state(int depth, int position, const float* state) override;
  // The positions that it has heard of, from `first` to before `end`, are there to stay.
  void learn(int first, int end);
  void forget_from(int position);
  // Replaces all that it knows with what `other`, of the same draft, knows of the positions before `end`.
  void adopt(const DraftHead& other, int end);
  void free_scratch() const;

  // Whether it has just learnt the position before this one.
  bool can_draft_from(int position) const { return has_state_ && window_.end() == position; }
  // The token after `tokens`, of which the last `guessed` are its own guesses and the one before them stands
  // at a position that it can guess from. `state` is the shared layers' output for the last of them.
  Drafter::Guess guess(std::span<const Token> tokens, int guessed, const float* state, bool looks_up);

 private:
  std::byte* heard(int position, int tap) const;
  void learn_part(int first, int count);
  void normalise(const float* x, float* out) const;

  Target target_;
  const Weights& weights_;
  const Shape& shape_;
  int pass_rows_;
  Pages heard_;
  Pages floats_;
  std::vector<float> ones_;
  std::vector<float> state_;  // what the last position that it learnt comes to
  bool has_state_ = false;
  std::vector<float> chain_;  // the same for its last guess
  DraftCache window_;
  DraftLinear linear_;
  Shortlist shortlist_;
};

}  // namespace kinglet::speculative
