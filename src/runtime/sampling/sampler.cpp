#include "runtime/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/sampling_options.h"
#include "tensor/head_scan.h"

namespace kinglet::runtime {
namespace {

constexpr float kMinTemperature = 1e-6F;
constexpr float kMaxBias = 100;
constexpr float kMinWeight = 1e-30F;  // more than a masked token has

}  // namespace

void fail_not_finite() {
  fail(ErrorCode::kDamaged, "the model's scores are not finite, so its file may be damaged: verify it");
}

Sampler::Sampler(const kernels::Kernels& cpu_path, std::shared_ptr<Scratch> scratch,
                 const ReplyOptions& options, std::size_t sampled)
    : floats_(*cpu_path.floats),
      options_(to_sampling(options)),
      biases_(options.logit_bias),
      seed_(options.seed ? *options.seed : std::random_device()()),
      rng_(seed_),
      scratch_(std::move(scratch)) {
  check(options, static_cast<int>(scores_.size()));
  if (options_.temperature < kMinTemperature) options_.top_k = 1;
  rng_.discard(sampled);  // each took one draw
}

void Sampler::check(const ReplyOptions& options, int vocabulary) {
  for_each_reply_option(kCheckOption, options);
  for (const auto [token, bias] : options.logit_bias) {
    kCheckOption({"a logit bias", -kMaxBias, kMaxBias}, bias);
    if (token < 0 || token >= vocabulary)
      fail(ErrorCode::kInvalidArgument, "a logit bias is for token {}, but the ids end at {}", token,
           vocabulary - 1);
  }
}

bool Sampler::needs_only_top_logits() const {
  using tensor::HeadScan;
  const bool has_penalty =
      options_.repetition_penalty != 1 || options_.presence_penalty != 0 || options_.frequency_penalty != 0;
  return !has_penalty && biases_.empty() && options_.top_k > 0 && options_.top_k <= HeadScan::kMaxTopK &&
         (options_.top_k == 1 || options_.temperature <= HeadScan::kMaxTemperature);
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> context, Mask mask,
                      std::span<const Token> reply, bool is_retry) {
  const std::lock_guard lock(scratch_->mutex);
  const std::span<const float> scores = penalized(logits, context, reply);
  for (const auto [token, bias] : biases_) scores_[token] += bias;
  const std::span<const std::uint8_t> allowed =
      mask ? mask(scores, options_.top_k) : std::span<const std::uint8_t>();
  if (options_.top_k > 0) keep_top_k(scores, allowed);
  if (options_.top_k == 1) return candidates_[0].index;
  keep_nucleus(options_.top_k > 0 ? weigh_top_k() : weigh_all(masked(scores, allowed)));
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.value < options_.min_p; });
  return draw(is_retry);
}

std::span<const float> Sampler::penalized(std::span<const float> logits, std::span<const Token> context,
                                          std::span<const Token> reply) {
  const float penalty = options_.repetition_penalty;
  const bool counts_tokens = options_.presence_penalty != 0 || options_.frequency_penalty != 0;
  if (penalty == 1 && !counts_tokens && biases_.empty()) return logits;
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

// For top-k a mask is sparse, so memchr() finds its tokens quickly.
void Sampler::keep_top_k(std::span<const float> scores, std::span<const std::uint8_t> allowed) {
  if (allowed.empty()) {
    candidates_.resize(std::min<std::size_t>(options_.top_k, scores.size()));
    candidates_.resize(tensor::top_k(floats_, scores, candidates_));
  } else {
    candidates_.clear();
    for (std::size_t token = 0; token < allowed.size(); ++token) {
      const void* const found = std::memchr(&allowed[token], 1, allowed.size() - token);
      if (found == nullptr) break;
      token = static_cast<const std::uint8_t*>(found) - allowed.data();
      if (scores[token] > -INFINITY) candidates_.push_back({scores[token], static_cast<Token>(token)});
    }
    const auto end = candidates_.begin() + std::min<std::ptrdiff_t>(options_.top_k, std::ssize(candidates_));
    std::partial_sort(candidates_.begin(), end, candidates_.end());
    candidates_.erase(end, candidates_.end());
  }
  if (candidates_.empty() || !std::isfinite(candidates_[0].value)) fail_not_finite();
}

double Sampler::weigh_top_k() {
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

Token Sampler::draw(bool is_retry) {
  last_draw_ = is_retry ? std::mt19937_64(last_draw_)() : rng_();
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.value;
  const double point = std::ldexp(static_cast<double>(last_draw_ >> 11), -53) * total;
  double sum = 0;
  for (const Candidate& candidate : candidates_) {
    sum += candidate.value;
    if (sum > point) return candidate.index;
  }
  return candidates_.front().index;
}

}  // namespace kinglet::runtime
