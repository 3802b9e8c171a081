// Samples the next token: penalties, grammar mask, top-k, temperature, top-p and min-p. It allocates only in
// its constructor, and a seed gives the same draws on every system.
#pragma once

#include <memory>
#include <random>
#include <span>
#include <vector>

#include "base/fair_mutex.h"
#include "kernels/kernels.h"
#include "kinglet/reply.h"
#include "tensor/top_k.h"

namespace kinglet::runtime {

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
  static void check(const ReplyOptions& options);  // refuses those out of range, as the constructor does

  std::uint64_t seed() const { return seed_; }
  // Whether it can do with the top logits of a two-stage head.
  bool needs_only_top_logits() const;
  // `allowed` has 1 or 0 for each token, or is empty. `context` is for the repetition penalty, and `reply`,
  // the tokens sampled so far, for the presence and frequency penalties.
  Token sample(std::span<const float> logits, std::span<const Token> context,
               std::span<const std::uint8_t> allowed = {}, std::span<const Token> reply = {});

 private:
  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> context,
                                   std::span<const Token> reply);
  std::span<const float> masked(std::span<const float> scores, std::span<const std::uint8_t> allowed);
  void keep_top_k(std::span<const float> scores, std::size_t count);
  // Both fill candidates_ with probabilities relative to the likeliest's, and return their sum after top-k.
  double weigh_top_k(std::span<const float> scores);
  double weigh_all(std::span<const float> scores);
  void keep_nucleus(double total);
  Token draw();

  const kernels::FloatKernels& floats_;
  Sampling options_;
  std::uint64_t seed_;
  std::mt19937_64 rng_;
  std::shared_ptr<Scratch> scratch_;
  std::vector<float>& scores_ = scratch_->scores;
  std::vector<Candidate>& candidates_ = scratch_->candidates;
};

}  // namespace kinglet::runtime
