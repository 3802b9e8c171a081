#include "speculative/shortlist.h"

#include "speculative/draft_cache.h"
#include "speculative/pointer.h"

namespace kinglet::speculative {
namespace {

using kernels::kPanelRows;

// A position outside the draft's KV cache counts only if its n-gram matches, and only the latest few do.
constexpr int kMinFarRun = 2;
constexpr int kMaxFarPlaces = 64;
constexpr int kMaxPlaces = DraftCache::kSlots + kMaxFarPlaces;

int first_slotted(const Shortlist::Text& text) {
  return static_cast<int>(text.tokens.size()) - 1 - text.guessed - text.slots.count;
}

}  // namespace

Shortlist::Shortlist(const Target& target, const Shape& shape)
    : target_(target),
      shape_(shape),
      frequent_(std::min(kernels::round_up(shape.frequent, kPanelRows), target.head.rows)),
      logits_(target.head.rows),
      weights_(target.head.rows),
      similarities_(DraftCache::kSlots) {
  places_.reserve(kMaxPlaces);
  rare_.reserve(kMaxPlaces);
  panels_.reserve(kMaxPlaces);
}

std::size_t Shortlist::bytes(const Target& target) {
  return (2 * target.head.rows + 4 * kMaxPlaces) * sizeof(float);
}

void Shortlist::wipe() {
  for (std::vector<int>* list : {&rare_, &panels_}) list->assign(kMaxPlaces, 0);
  for (std::vector<float>* list : {&logits_, &weights_}) std::ranges::fill(*list, 0.0F);
}

void Shortlist::list(const Text& text) {
  const std::span<const Token> tokens = text.tokens;
  const int first = first_slotted(text);
  places_.clear();
  for (int place = first - 1;
       place >= std::max(first - kMaxMatchDistance, 0) && places_.size() < kMaxFarPlaces; --place) {
    if (tokens[place] == tokens.back() && NgramMatch(tokens, place).run >= kMinFarRun)
      places_.push_back(place);
  }
  for (int slot = 0; slot < text.slots.count; ++slot) places_.push_back(first + slot);
  // A vocabulary pack's tokens have no rows in this head.
  std::erase_if(places_, [&](int place) { return tokens[place + 1] >= target_.head.rows; });
  rare_.clear();
  for (const int place : places_) {
    if (tokens[place + 1] >= frequent_) rare_.push_back(tokens[place + 1]);
  }
  std::ranges::sort(rare_);
  rare_.erase(std::unique(rare_.begin(), rare_.end()), rare_.end());
  panels_.clear();
  for (const Token token : rare_) {
    if (panels_.empty() || panels_.back() != token / kPanelRows) panels_.push_back(token / kPanelRows);
  }
}

// Writes the LM head's softmax over the shortlist to weights_, and returns its log-sum-exp.
float Shortlist::weigh_by_head(DraftLinear& multiplier, float* state) {
  const kernels::FloatKernels& floats = *target_.path.floats;
  tensor::Matrix start = target_.head;
  start.rows = frequent_;
  multiplier.multiply(start, {state, 0}, 1, {logits_.data(), 0});
  multiplier.multiply_panels(target_.head, panels_, logits_.data());
  float top = floats.largest(logits_.data(), frequent_);
  for (const Token token : rare_) top = std::max(top, logits_[token]);
  float total = floats.exponentials(logits_.data(), top, 1, frequent_, weights_.data());
  for (const Token token : rare_) total += weights_[token] = std::exp(logits_[token] - top);
  for (float& weight : std::span(weights_).first(frequent_)) weight /= total;
  for (const Token token : rare_) weights_[token] /= total;
  return top + std::log(total);
}

// Returns the weight that it added.
float Shortlist::add_pointer(const float* query, const Text& text, float log_total) {
  target_.path.floats->dots(query, text.slots.from(2 * shape_.attention()), kPointerSize,
                            similarities_.data());
  const int first = first_slotted(text);
  float added = 0;
  for (const int place : places_) {
    const Token token = text.tokens[place + 1];
    const float weight =
        pointer_weight(query + kPointerSize, NgramMatch(text.tokens, place),
                       place >= first ? similarities_[place - first] : 0, logits_[token] - log_total);
    weights_[token] += weight;
    added += weight;
  }
  return added;
}

Drafter::Guess Shortlist::choose(DraftLinear& multiplier, float* outputs, const Text& text, bool looks_up) {
  list(text);
  const float log_total = weigh_by_head(multiplier, outputs);
  const float total = 1 + (looks_up ? add_pointer(outputs + shape_.hidden, text, log_total) : 0);
  Token best = tensor::index_of_largest(*target_.path.floats, std::span(weights_).first(frequent_));
  for (const Token token : rare_) {
    if (weights_[token] > weights_[best]) best = token;
  }
  return {best, weights_[best] / total};
}

}  // namespace kinglet::speculative
