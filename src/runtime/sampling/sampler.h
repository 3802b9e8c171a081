// Samples the next token: penalties, logit bias, grammar mask, top-k, temperature, top-p and min-p. It
// allocates only in its constructor, and a seed gives the same draws on every system.
#pragma once

#include <memory>
#include <random>
#include <span>
#include <vector>

#include "base/fair_mutex.h"
#include "base/function_ref.h"
#include "kernels/kernels.h"
#include "kinglet/reply.h"
#include "tensor/top_k.h"

namespace kinglet::runtime {

[[noreturn]] void fail_not_finite();  // for logits

class Sampler {
  using Candidate = tensor::Scored;  // a token, with a logit at first, and then an unnormalized probability

 public:
  // Holds no state between tokens, so all of a model's replies share one, under its mutex.
  struct Scratch {
    explicit Scratch(int vocabulary) : scores(vocabulary) { candidates.reserve(vocabulary); }
    static std::size_t bytes(int vocabulary) { return vocabulary * (sizeof(float) + sizeof(Candidate)); }

    FairMutex mutex;
    std::vector<float> scores;
    std::vector<Candidate> candidates;
  };

  // Unset options get Kinglet's defaults, not the model's. The RNG skips ahead by `sampled` tokens.
  Sampler(const kernels::Kernels& cpu_path, std::shared_ptr<Scratch> scratch, const ReplyOptions& options,
          std::size_t sampled = 0);
  Sampler(const kernels::Kernels& cpu_path, int vocabulary, const ReplyOptions& options,
          std::size_t sampled = 0)
      : Sampler(cpu_path, std::make_shared<Scratch>(vocabulary), options, sampled) {}
  // Refuses options that are out of range, as the constructor does.
  static void check(const ReplyOptions& options, int vocabulary);

  std::uint64_t seed() const { return seed_; }
  // Whether it can do with the top logits of a two-stage head.
  bool needs_only_top_logits() const;
  // Gives 1 or 0 for each token, or nothing if all are allowed. Unless `count` is 0, it need mark only the
  // `count` allowed tokens with the highest scores.
  using Mask = FunctionRef<std::span<const std::uint8_t>(std::span<const float> scores, int count)>;
  // `context` is for the repetition penalty, and `reply`, the tokens sampled so far, for the presence and
  // frequency penalties. A retry replaces the last token, and does not advance the RNG.
  Token sample(std::span<const float> logits, std::span<const Token> context, Mask mask = {},
               std::span<const Token> reply = {}, bool is_retry = false);

 private:
  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> context,
                                   std::span<const Token> reply);
  std::span<const float> masked(std::span<const float> scores, std::span<const std::uint8_t> allowed);
  void keep_top_k(std::span<const float> scores, std::span<const std::uint8_t> allowed);
  // Both fill candidates_ with probabilities relative to the likeliest's, and return their sum after top-k.
  double weigh_top_k();
  double weigh_all(std::span<const float> scores);
  void keep_nucleus(double total);
  Token draw(bool is_retry);

  const kernels::FloatKernels& floats_;
  Sampling options_;
  std::vector<LogitBias> biases_;
  std::uint64_t seed_;
  std::mt19937_64 rng_;
  std::uint64_t last_draw_ = 0;
  std::shared_ptr<Scratch> scratch_;
  std::vector<float>& scores_ = scratch_->scores;
  std::vector<Candidate>& candidates_ = scratch_->candidates;
};

}  // namespace kinglet::runtime
