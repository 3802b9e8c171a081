// Picks the next token. It allocates only when it is made, and a seed gives the same draws on every system.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "kinglet/reply.h"

namespace kinglet::runtime {

class Sampler {
 public:
  // Unset options get Kinglet's values, not the model's. It goes on as if it had picked `sampled` tokens
  // already.
  Sampler(const kernels::Kernels& path, int vocabulary, const ReplyOptions& options, std::size_t sampled = 0);
  static void check(const ReplyOptions& options);  // refuses those out of range, as the constructor does
  static std::size_t bytes(int vocabulary);

  std::uint64_t seed() const { return seed_; }
  // `allowed` has 1 or 0 for each token, or is empty. `context` is for the repetition penalty, and `reply`,
  // the tokens sampled so far, for the other two.
  Token sample(std::span<const float> logits, std::span<const Token> context,
               std::span<const std::uint8_t> allowed = {}, std::span<const Token> reply = {});

 private:
  struct Candidate {
    float value;  // a score at first, and then a weight
    Token token;

    bool operator<(const Candidate& other) const {  // the likeliest first
      return value > other.value || (value == other.value && token < other.token);
    }
  };

  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> context,
                                   std::span<const Token> reply);
  std::span<const float> masked(std::span<const float> scores, std::span<const std::uint8_t> allowed);
  void keep_highest(std::span<const float> scores, std::size_t count);
  // Both fill candidates_ with weights relative to the likeliest, and return the weight of all that top-k
  // left.
  double weigh_highest(std::span<const float> scores);
  double weigh_all(std::span<const float> scores);
  void keep_nucleus(double total);
  Token draw();

  const kernels::FloatKernels& floats_;
  Sampling options_;
  std::uint64_t seed_;
  std::mt19937_64 random_;
  std::vector<float> scores_;
  std::vector<Candidate> candidates_;
};

}  // namespace kinglet::runtime
