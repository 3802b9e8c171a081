#include "runtime/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/sampling_options.h"
#include "tensor/head_scan.h"

namespace kinglet::runtime {
namespace {

constexpr float kMinTemperature = 1e-6F;
constexpr float kMinWeight = 1e-30F;  // more than a masked token has

[[noreturn]] void fail_not_finite() {
  fail(ErrorCode::kDamaged, "the model's scores are not finite, so its file may be damaged: verify it");
}

}  // namespace

Sampler::Sampler(const kernels::Kernels& cpu_path, std::shared_ptr<Scratch> scratch,
                 const ReplyOptions& options, std::size_t sampled)
    : floats_(*cpu_path.floats),
      options_(to_sampling(options)),
      seed_(options.seed ? *options.seed : std::random_device()()),
      rng_(seed_),
      scratch_(std::move(scratch)) {
  check(options);
  if (options_.temperature < kMinTemperature) options_.top_k = 1;
  rng_.discard(sampled);  // each took one draw
}

void Sampler::check(const ReplyOptions& options) { for_each_reply_option(kCheckOption, options); }

bool Sampler::needs_only_top_logits() const {
  using tensor::HeadScan;
  const bool has_penalty =
      options_.repetition_penalty != 1 || options_.presence_penalty != 0 || options_.frequency_penalty != 0;
  return !has_penalty && options_.top_k > 0 && options_.top_k <= HeadScan::kMaxTopK &&
         (options_.top_k == 1 || options_.temperature <= HeadScan::kMaxTemperature);
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> context,
                      std::span<const std::uint8_t> allowed, std::span<const Token> reply) {
  const std::lock_guard lock(scratch_->mutex);
  const std::span<const float> scores = masked(penalized(logits, context, reply), allowed);
  if (options_.top_k == 1) {
    keep_top_k(scores, 1);
    return candidates_[0].index;
  }
  keep_nucleus(options_.top_k > 0 ? weigh_top_k(scores) : weigh_all(scores));
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.value < options_.min_p; });
  return draw();
}

std::span<const float> Sampler::penalized(std::span<const float> logits, std::span<const Token> context,
                                          std::span<const Token> reply) {
  const float penalty = options_.repetition_penalty;
  const bool counts_tokens = options_.presence_penalty != 0 || options_.frequency_penalty != 0;
  if (penalty == 1 && !counts_tokens) return logits;
  std::ranges::copy(logits, scores_.begin());
  if (options_.repetition_window > 0 && options_.repetition_window < std::ssize(context))
    context = context.last(options_.repetition_window);
  for (const Token token : context)
    scores_[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  if (!counts_tokens) return scores_;

  // candidates_ is not in use yet, so it serves as scratch for each token's count.
  candidates_.assign(scores_.size(), {});
  for (const Token token : reply) ++candidates_[token].value;
  for (const Token token : reply) {
    if (const float count = std::exchange(candidates_[token].value, 0.0F); count > 0)
      scores_[token] -= options_.frequency_penalty * count + options_.presence_penalty;
  }
  return scores_;
}

std::span<const float> Sampler::masked(std::span<const float> scores, std::span<const std::uint8_t> allowed) {
  if (allowed.empty()) return scores;
  std::transform(scores.begin(), scores.end(), allowed.begin(), scores_.begin(),
                 [](float score, std::uint8_t is_allowed) {
                   return is_allowed != 0 ? score : -std::numeric_limits<float>::infinity();
                 });
  return scores_;
}

void Sampler::keep_top_k(std::span<const float> scores, std::size_t count) {
  candidates_.resize(std::min(count, scores.size()));
  candidates_.resize(tensor::top_k(floats_, scores, candidates_));
  if (candidates_.empty() || !std::isfinite(candidates_[0].value)) fail_not_finite();
}

double Sampler::weigh_top_k(std::span<const float> scores) {
  keep_top_k(scores, options_.top_k);
  const float top = candidates_[0].value;
  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.value = std::exp((candidate.value - top) / options_.temperature);
    total += candidate.value;
  }
  return total;
}

double Sampler::weigh_all(std::span<const float> scores) {
  const auto size = static_cast<Token>(scores.size());
  const float top = floats_.largest(scores.data(), size);
  const float total =
      floats_.exponentials(scores.data(), top, 1 / options_.temperature, size, scores_.data());
  if (!std::isfinite(top) || !std::isfinite(total) || total < 1) fail_not_finite();
  // Tokens below this share cannot together reach into the nucleus, so they need no sorting.
  const float min_weight = std::clamp(
      std::max((1 - options_.top_p) * total / static_cast<float>(size), options_.min_p), kMinWeight, 1.0F);
  candidates_.clear();
  for (Token token = 0; token < size; ++token) {
    if (scores_[token] >= min_weight) candidates_.push_back({scores_[token], token});
  }
  if (options_.top_p < 1) std::sort(candidates_.begin(), candidates_.end());
  return total;
}

void Sampler::keep_nucleus(double total) {
  if (options_.top_p == 1) return;
  std::size_t kept = 1;
  for (double sum = candidates_[0].value; kept < candidates_.size() && sum < options_.top_p * total; ++kept)
    sum += candidates_[kept].value;
  candidates_.resize(kept);
}

Token Sampler::draw() {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.value;
  const double point = std::ldexp(static_cast<double>(rng_() >> 11), -53) * total;
  double sum = 0;
  for (const Candidate& candidate : candidates_) {
    sum += candidate.value;
    if (sum > point) return candidate.index;
  }
  return candidates_.front().index;
}

}  // namespace kinglet::runtime
