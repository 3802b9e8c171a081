#include "runtime/sampling/logprobs.h"

#include <array>
#include <cmath>

#include "runtime/sampling/sampler.h"

namespace kinglet::runtime {

// In blocks, since one float sum would lose the many small terms.
double log_sum_exp(const kernels::FloatKernels& floats, std::span<const float> logits) {
  constexpr int kBlock = 1024;
  std::array<float, kBlock> scratch;
  const auto size = static_cast<int>(logits.size());
  const float top = floats.largest(logits.data(), size);
  double total = 0;
  for (int first = 0; first < size; first += kBlock)
    total += floats.exponentials(&logits[first], top, 1, std::min(kBlock, size - first), scratch.data());
  const double result = top + std::log(total);
  if (!std::isfinite(result)) fail_not_finite();
  return result;
}

Logprob logprob_of(const kernels::FloatKernels& floats, const text::Tokenizer& tokenizer,
                   std::span<const float> logits, Token token, int top) {
  const double total = log_sum_exp(floats, logits);
  const auto record = [&](Token id) {
    return Logprob{id, static_cast<float>(logits[id] - total), std::string(tokenizer.bytes(id))};
  };
  Logprob sampled = record(token);
  std::vector<tensor::Scored> best(top);
  sampled.top.resize(top > 0 ? tensor::top_k(floats, logits, best) : 0);
  for (std::size_t rank = 0; rank < sampled.top.size(); ++rank) sampled.top[rank] = record(best[rank].index);
  return sampled;
}

}  // namespace kinglet::runtime
