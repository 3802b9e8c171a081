#include "runtime/sequence_shape.h"

#include <algorithm>

#include "base/budget.h"
#include "base/error.h"
#include "runtime/engine.h"
#include "runtime/sampler.h"

namespace kinglet::runtime {
namespace {

constexpr int kDefaultContext = 8192;

std::shared_ptr<const CachePolicy> policy_for(const ModelInfo& model, const SessionOptions& options) {
  if (options.cache_policy) return options.cache_policy;
  return model.bits == "f32" && options.cache_budget == 0 ? CachePolicy::full() : CachePolicy::tiered();
}

int context_for(const ModelInfo& model, const SessionOptions& options, bool is_full) {
  const int least = is_full ? 1 : cache::kLeastContext;
  if (options.context == 0) return std::clamp(model.trained_context, least, kDefaultContext);
  if (options.context < least || options.context > model.trained_context) {
    fail(ErrorCode::kInvalidArgument,
         "the context must be 0 (automatic), or from {} to the {} tokens that the model was trained on, not "
         "{}",
         least, with_commas(model.trained_context), options.context);
  }
  return options.context;
}

[[noreturn]] void fail_to_pin(cache::Design design, int count) {
  const int context = design.context;
  const int most = design.most_pinned();
  while (design.most_pinned() < count && design.context <= design.graph->trained_context) ++design.context;
  fail(ErrorCode::kContextFull,
       "the system prompt or pinned start has {} tokens, but a context of {} can keep only {} for ever. "
       "Shorten it{}.",
       with_commas(count), with_commas(context), with_commas(most),
       design.context > design.graph->trained_context
           ? ""
           : ", or allow a context of " + with_commas(design.context));
}

}  // namespace

SequenceShape::SequenceShape(Engine& engine, const SessionOptions& options, std::uint64_t room,
                             int system_tokens)
    : design(engine.cache_design(policy_for(engine.info(), options), 0)),
      vocabulary(engine.info().vocabulary),
      always_pinned(std::max(options.pinned_tokens, cache::kLeastPinned)),
      cache_budget(options.cache_budget) {
  if (options.pinned_tokens < 0)
    fail(ErrorCode::kInvalidArgument, "pinned_tokens must be 0 or more, not {}", options.pinned_tokens);
  design.context = context_for(engine.info(), options, design.is_full());
  while (design.is_full() && options.context == 0 && design.context > kernels::kBlockSlots) {
    least_cache_bytes = cache_bytes = design.most_bytes();
    if (bytes_at(0) <= room && cache_bytes <= limit_from(cache_budget)) break;
    design.context = (design.context - 1) / kernels::kBlockSlots * kernels::kBlockSlots;
  }
  pin(std::max(always_pinned, system_tokens));
}

void SequenceShape::pin(int count) {
  if (!design.is_full() && count > design.most_pinned()) fail_to_pin(design, count);
  pinned = design.is_full() ? cache::kLeastPinned : count;  // that one keeps all
  least_cache_bytes = design.least_bytes(pinned);
  set_cache_budget(cache_budget);
}

void SequenceShape::set_cache_budget(std::uint64_t budget) {
  if (limit_from(budget) < least_cache_bytes) {
    fail(ErrorCode::kOutOfBudget, "the cache budget of {} bytes is too small{}: it takes a budget of {}",
         with_commas(budget),
         pinned > cache::kLeastPinned
             ? fmt::format(" for a system prompt or pinned start of {} tokens", with_commas(pinned))
             : "",
         bytes_and_megabytes(least_cache_bytes));
  }
  cache_budget = budget;
  cache_bytes = std::max(least_cache_bytes, std::min(design.most_bytes(), limit_from(budget)));
}

std::uint64_t SequenceShape::cache_bytes_at(std::uint64_t level) const {
  return std::clamp(level, least_cache_bytes, cache_bytes);
}

std::uint64_t SequenceShape::bytes_at(std::uint64_t level) const {
  const std::uint64_t cache = cache_bytes_at(level);
  return cache + design.scratch_bytes(cache) + vocabulary * sizeof(float) + Sampler::bytes(vocabulary);
}

std::uint64_t SequenceShape::bytes_alone(std::uint64_t room) const {
  if (cache_budget > 0) return bytes_at(cache_bytes);
  return bytes_at(highest_that(0, cache_bytes, [&](std::uint64_t level) { return bytes_at(level) <= room; }));
}

std::uint64_t highest_that(std::uint64_t low, std::uint64_t high, FunctionRef<bool(std::uint64_t)> passes) {
  if (passes(high)) return high;
  while (high - low > 1) {
    const std::uint64_t middle = low + (high - low) / 2;
    (passes(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace kinglet::runtime
