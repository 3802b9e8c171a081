#include "runtime/sampling/loop_guard.h"

#include <algorithm>
#include <span>
#include <utility>

namespace kinglet::runtime {
namespace {

// A chorus, a quotation or a copied block of code stays below these.
constexpr int kMinPriorCount = 3;
constexpr int kMinExactStretch = 192;
constexpr int kMinCountingStretch = 512;
constexpr int kMinDigitlessStretch = 1024;

constexpr int kSlack = 2;                // times the requested repeats, since models count badly
constexpr std::size_t kLookBack = 8192;  // tokens
constexpr std::size_t kRecentBytes = 160;

bool has_digit(std::string_view bytes) { return bytes.find_first_of("0123456789") != std::string_view::npos; }

}  // namespace

void LoopGuard::Repeats::push(Token token) {
  std::shift_left(last_.begin(), last_.end(), 1);
  last_.back() = token;
  std::uint64_t mixed = 0;
  for (const Token each : last_) mixed = (mixed + static_cast<std::uint64_t>(each) + 1) * 0x9E3779B97F4A7C15;
  const auto hash = static_cast<std::uint32_t>(mixed >> 32);
  prior_count_ = static_cast<int>(
      std::ranges::count(std::span(hashes_).last(std::min(hashes_.size(), kLookBack)), hash));
  hashes_.push_back(hash);
  if (prior_count_ == 0) stretch_ = 0;
  if (prior_count_ >= kMinPriorCount) ++stretch_;
}

LoopGuard::LoopGuard(RequestedRepeats requested, std::size_t max_tokens)
    : requested_(std::move(requested)),
      exact_(max_tokens),
      without_counters_(max_tokens),
      without_digits_(max_tokens) {
  recent_.reserve(2 * kRecentBytes);
}

bool LoopGuard::push(Token token, std::string_view bytes, bool is_json) {
  recent_ += bytes.substr(0, kRecentBytes);
  recent_.erase(0, recent_.size() - std::min(recent_.size(), kRecentBytes));
  exact_.push(token);
  return is_counting_loop(token, bytes, is_json) || is_exact_loop(is_json);
}

bool LoopGuard::is_exact_loop(bool is_json) {
  if (exact_.stretch() < kMinExactStretch) return false;
  if (exact_.stretch() == kMinExactStretch)
    allowed_repeats_ = std::max(requested_.for_sample(recent_), is_json ? requested_.by_schemas() : 0);
  return exact_.prior_count() > kSlack * allowed_repeats_;
}

bool LoopGuard::is_counting_loop(Token token, std::string_view bytes, bool is_json) {
  const bool is_counter = has_digit(bytes) && first_number_ != Number::kPast;
  if (is_counter) {
    first_number_ = Number::kInside;
  } else {
    if (first_number_ == Number::kInside) first_number_ = Number::kPast;
    without_counters_.push(token);
  }
  if (!has_digit(bytes)) without_digits_.push(token);
  has_word_ = has_word_ || std::ranges::any_of(bytes, is_letter);
  const bool ends_sentence =
      bytes.find('\n') != std::string_view::npos || (has_word_ && bytes.ends_with('.'));
  // Records, tables and bare numbers legitimately differ only in their numbers.
  if (is_json || bytes.find_first_of("{[|") != std::string_view::npos ||
      std::ranges::none_of(recent_, is_letter)) {
    without_counters_.restart();
    without_digits_.restart();
  }
  if (ends_sentence) {
    first_number_ = Number::kAhead;
    has_word_ = false;
  }
  // A stretch in which the numbers repeat too is left to is_exact_loop().
  if (exact_.stretch() >= kMinExactStretch) return false;
  const auto loops = [&](const Repeats& repeats, int min_stretch) {
    return repeats.stretch() >= min_stretch &&
           repeats.prior_count() > kSlack * requested_.for_numbered_lines();
  };
  return loops(without_counters_, kMinCountingStretch) || loops(without_digits_, kMinDigitlessStretch);
}

}  // namespace kinglet::runtime
