#include "speculative/candidates.h"

#include <algorithm>
#include <cmath>

#include "tensor/top_k.h"

namespace kinglet::speculative {

Candidates Candidates::from_logits(const kernels::FloatKernels& floats, std::span<const float> logits) {
  constexpr float kTemperature = 0.7F;
  std::array<tensor::Scored, kCapacity> best{};
  Candidates candidates;
  const std::size_t count = tensor::top_k(floats, logits, best);
  if (!std::isfinite(best[0].value)) return candidates;
  for (const auto& [logit, token] : std::span(best).first(count))
    candidates.guesses_[candidates.size_++] = {token, std::exp((logit - best[0].value) / kTemperature)};
  const float total = candidates.total();
  for (Guess& guess : std::span(candidates.guesses_).first(count)) guess.confidence /= total;
  return candidates;
}

void Candidates::add(Guess guess) {
  auto index = static_cast<int>(std::ranges::find(*this, guess.token, &Guess::token) - begin());
  if (index < size_) {
    guess.confidence += guesses_[index].confidence;
  } else if (size_ < kCapacity) {
    ++size_;
  } else if (guess.confidence <= guesses_[--index].confidence) {
    return;
  }
  for (; index > 0 && guesses_[index - 1].confidence < guess.confidence; --index)
    guesses_[index] = guesses_[index - 1];
  guesses_[index] = guess;
}

void Candidates::keep_if(FunctionRef<bool(Token)> is_possible) {
  float remaining = 1;
  int kept = 0;
  for (const Guess guess : *this) {
    if (is_possible(guess.token)) {
      guesses_[kept++] = guess;
    } else {
      remaining -= guess.confidence;
    }
  }
  size_ = kept;
  remaining = std::max({remaining, total(), 0.01F});
  for (Guess& guess : std::span(guesses_).first(size_)) guess.confidence /= remaining;
}

float Candidates::total() const {
  float sum = 0;
  for (const Guess& guess : *this) sum += guess.confidence;
  return sum;
}

}  // namespace kinglet::speculative
