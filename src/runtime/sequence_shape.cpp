#include "runtime/sequence_shape.h"

#include <algorithm>
#include <climits>

#include "base/budget.h"
#include "base/error.h"

namespace kinglet::runtime {
namespace {

[[noreturn]] void fail_too_many_sinks(cache::CacheConfig config, int count, int virtual_tokens) {
  const int context = config.context;
  const int sink_limit = config.max_sinks();
  while (config.max_sinks() < count && config.context <= config.graph->trained_context) ++config.context;
  fail(ErrorCode::kContextFull,
       "the system prompt or pinned start has {} tokens{}, but a context of {} can keep only {} for ever. "
       "Shorten it{}.",
       with_commas(count),
       virtual_tokens > 0 ? fmt::format(" with the adapters' {} virtual ones", with_commas(virtual_tokens))
                          : "",
       with_commas(context), with_commas(sink_limit),
       config.context > config.graph->trained_context
           ? ""
           : ", or allow a context of " + with_commas(config.context));
}

}  // namespace

void SequenceShape::set_adapters(int tokens, std::uint64_t bytes) {
  virtual_tokens = tokens;
  adapter_bytes = bytes;
  if (virtual_tokens >= config.context) {
    fail(ErrorCode::kContextFull, "the adapters' {} virtual tokens fill a context of {}. Allow a larger one.",
         with_commas(virtual_tokens), with_commas(config.context));
  }
  pin_system_prompt(system_tokens);
}

void SequenceShape::pin_system_prompt(int count) {
  system_tokens = count;
  const int all = virtual_tokens + std::min(std::max(min_sinks, count), INT_MAX - virtual_tokens);
  if (!config.is_full() && all > config.max_sinks()) fail_too_many_sinks(config, all, virtual_tokens);
  sinks = config.is_full() ? cache::kMinSinks : all;  // a full() cache never evicts
  min_cache_bytes = config.min_bytes(sinks);
  set_cache_budget(cache_budget);
}

void SequenceShape::set_cache_budget(std::uint64_t budget) {
  if (limit_from(budget) < min_cache_bytes) {
    fail(ErrorCode::kOutOfBudget, "the cache budget of {} bytes is too small{}: it takes a budget of {}",
         with_commas(budget),
         sinks > cache::kMinSinks
             ? fmt::format(" for a system prompt or pinned start of {} tokens", with_commas(sinks))
             : "",
         bytes_and_megabytes(min_cache_bytes));
  }
  cache_budget = budget;
  max_cache_bytes =
      std::max(min_cache_bytes, std::min(footprint->bytes_for(config.context), limit_from(budget)));
  min_bytes = bytes_at(0);
}

std::uint64_t SequenceShape::cache_bytes_at(std::uint64_t level) const {
  return std::clamp(level, min_cache_bytes, max_cache_bytes);
}

std::uint64_t SequenceShape::bytes_at(std::uint64_t level) const {
  const std::uint64_t cache = cache_bytes_at(level);
  return cache + footprint->bookkeeping() + footprint->compression_scratch(cache) + draft_head_bytes;
}

std::uint64_t SequenceShape::resident(int tokens, std::uint64_t budget) const {
  return footprint->resident(tokens, budget) + draft_head_bytes;
}

std::uint64_t SequenceShape::ceiling_within(std::uint64_t available) const {
  return highest_passing(min_cache_bytes, max_cache_bytes,
                         [&](std::uint64_t level) { return bytes_at(level) <= available; });
}

std::uint64_t SequenceShape::bytes_alone(std::uint64_t available) const {
  return bytes_at(cache_budget > 0 ? max_cache_bytes : ceiling_within(available));
}

std::uint64_t highest_passing(std::uint64_t low, std::uint64_t high,
                              FunctionRef<bool(std::uint64_t)> passes) {
  if (passes(high)) return high;
  while (high - low > 1) {
    const std::uint64_t middle = low + (high - low) / 2;
    (passes(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace kinglet::runtime
