#include "speculative/shortlist.h"

#include "speculative/draft_cache.h"
#include "speculative/pointer.h"
#include "tensor/top_k.h"

namespace kinglet::speculative {
namespace {

using kernels::kPanelRows;

// A position outside the draft's KV cache counts only if its n-gram matches, and only the latest few do.
constexpr int kMinFarRun = 2;
constexpr int kMaxFarPositions = 64;
constexpr int kMaxPositions = DraftCache::kSlots + kMaxFarPositions;

int first_cached_position(const Shortlist::Context& context) {
  return static_cast<int>(context.tokens.size()) - 1 - context.drafted - context.slots.count;
}

}  // namespace

Shortlist::Shortlist(const Target& target, const Shape& shape)
    : target_(target),
      shape_(shape),
      frequent_(std::min(kernels::round_up(shape.frequent, kPanelRows), target.head.rows)),
      logits_(target.head.rows),
      weights_(target.head.rows),
      similarities_(DraftCache::kSlots) {
  positions_.reserve(kMaxPositions);
  rare_.reserve(kMaxPositions);
  panels_.reserve(kMaxPositions);
}

std::size_t Shortlist::bytes(const Target& target) {
  return (2 * target.head.rows + 4 * kMaxPositions) * sizeof(float);
}

void Shortlist::wipe() {
  for (std::vector<int>* values : {&rare_, &panels_}) values->assign(kMaxPositions, 0);
  for (std::vector<float>* values : {&logits_, &weights_}) std::ranges::fill(*values, 0.0F);
}

void Shortlist::collect_candidates(const Context& context) {
  const std::span<const Token> tokens = context.tokens;
  const int first = first_cached_position(context);
  positions_.clear();
  for (int position = first - 1;
       position >= std::max(first - kMaxMatchDistance, 0) && positions_.size() < kMaxFarPositions;
       --position) {
    if (tokens[position] == tokens.back() && NgramMatch(tokens, position).run >= kMinFarRun)
      positions_.push_back(position);
  }
  for (int slot = 0; slot < context.slots.count; ++slot) positions_.push_back(first + slot);
  // A vocabulary pack's tokens have no rows in this head.
  std::erase_if(positions_, [&](int position) { return tokens[position + 1] >= target_.head.rows; });
  rare_.clear();
  for (const int position : positions_) {
    if (tokens[position + 1] >= frequent_) rare_.push_back(tokens[position + 1]);
  }
  std::ranges::sort(rare_);
  rare_.erase(std::unique(rare_.begin(), rare_.end()), rare_.end());
  panels_.clear();
  for (const Token token : rare_) {
    if (panels_.empty() || panels_.back() != token / kPanelRows) panels_.push_back(token / kPanelRows);
  }
}

void Shortlist::compute_logits(tensor::QuantizedLinear& linear, const float* state) {
  const tensor::Matrix& head = target_.head;
  const tensor::Matrix frequent_rows = head.row_slice(0, frequent_);
  target_.work += frequent_rows.work_for(1);
  linear.begin_forward(head, 1);
  linear.set(0, state, 0);
  linear.forward(std::array{tensor::QuantizedLinear::Output{frequent_rows, nullptr, {logits_.data(), 0}}});

  const auto rare_panels = static_cast<int>(panels_.size());
  target_.work += head.row_slice(0, rare_panels * kPanelRows).work_for(1);
  target_.workers.parallel_for(rare_panels, target_.threads, [&](int index, int worker) {
    const int first = panels_[index] * kPanelRows;
    std::copy_n(
        linear.multiply_panel(head, panels_[index], panels_[std::min(index + 1, rare_panels - 1)], 0, worker),
        std::min(kPanelRows, head.rows - first), &logits_[first]);
  });
}

// Writes the LM head's softmax over the shortlist to weights_, and returns its log-sum-exp.
float Shortlist::softmax_lm_head() {
  const kernels::FloatKernels& floats = *target_.path.floats;
  float max_logit = floats.largest(logits_.data(), frequent_);
  for (const Token token : rare_) max_logit = std::max(max_logit, logits_[token]);
  float total = floats.exponentials(logits_.data(), max_logit, 1, frequent_, weights_.data());
  for (const Token token : rare_) total += weights_[token] = std::exp(logits_[token] - max_logit);
  for (float& weight : std::span(weights_).first(frequent_)) weight /= total;
  for (const Token token : rare_) weights_[token] /= total;
  return max_logit + std::log(total);
}

// Returns the weight that it added.
float Shortlist::add_pointer(const float* query, const Context& context, float log_total) {
  target_.path.floats->dots(query, context.slots.from(2 * shape_.attention()), kPointerSize,
                            similarities_.data());
  const int first = first_cached_position(context);
  float added = 0;
  for (const int position : positions_) {
    const Token token = context.tokens[position + 1];
    const float weight =
        pointer_weight(query + kPointerSize, NgramMatch(context.tokens, position),
                       position >= first ? similarities_[position - first] : 0, logits_[token] - log_total);
    weights_[token] += weight;
    added += weight;
  }
  return added;
}

Candidates Shortlist::choose(tensor::QuantizedLinear& linear, const float* outputs, const Context& context,
                             bool use_lookup) {
  collect_candidates(context);
  compute_logits(linear, outputs);
  const float log_total = softmax_lm_head();
  const float total = 1 + (use_lookup ? add_pointer(outputs + shape_.hidden, context, log_total) : 0);
  std::array<tensor::Scored, Candidates::kCapacity> best{};
  const std::size_t count = tensor::top_k(*target_.path.floats, std::span(weights_).first(frequent_), best);
  Candidates candidates;
  const auto add = [&](Token token) {
    if (const float probability = weights_[token] / total; probability > 0)
      candidates.add({token, probability});
  };
  for (const tensor::Scored& frequent : std::span(best).first(count)) add(frequent.index);
  for (const Token token : rare_) add(token);
  return candidates;
}

}  // namespace kinglet::speculative
