#include "device/speed.h"

#include <algorithm>
#include <deque>
#include <random>

#include "base/small_sort.h"
#include "base/stopwatch.h"
#include "kinglet/session.h"
#include "runtime/access.h"
#include "runtime/open_adapter.h"
#include "runtime/scheduler.h"
#include "runtime/session_memory.h"

namespace kinglet::device {
namespace {

std::vector<Token> random_tokens(const Model& model, int count) {
  std::minstd_rand rng(count);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(rng() % model.info().vocabulary);
  return tokens;
}

double median_seconds(int runs, FunctionRef<void()> prepare, FunctionRef<void()> work) {
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    prepare();
    seconds.push_back(seconds_of(work));
  }
  heap_sort(seconds);
  return (seconds[runs / 2] + seconds[(runs - 1) / 2]) / 2;
}

double prefill_rate(const Model& model, const SpeedOptions& options) {
  Session session = unwrap(Session::create(model, session_for(model, options.session, options.prompt)));
  const std::vector<Token> prompt = random_tokens(model, options.prompt);
  unwrap(session.feed(std::span(prompt).first(1)));  // pages in the weights
  return options.prompt /
         median_seconds(
             options.runs, [&] { unwrap(session.rewind(0)); }, [&] { unwrap(session.feed(prompt)); });
}

double decoding_rate(const Model& model, const SpeedOptions& options) {
  const std::vector<Token> start = random_tokens(model, std::max(options.depth, 1));
  const auto depth = static_cast<int>(start.size());
  std::deque<runtime::Sequence> sequences;
  for (int i = 0; i < options.batch; ++i) {
    runtime::Sequence& sequence = sequences.emplace_back(
        runtime::Access::engine(model), session_for(model, options.session, depth + options.generate));
    sequence.cache().set_top_logits_only(true);  // as in a reply
    sequence.queue(start);
  }
  const auto rewind = [&] {
    for (runtime::Sequence& sequence : sequences) {
      if (sequence.size() > depth) sequence.truncate(depth, depth - 1);
      runtime::Scheduler::run(sequence);
    }
  };
  const std::vector<Token> tokens = random_tokens(model, options.generate);
  const auto decode = [&] {
    for (const Token& token : tokens) {
      for (runtime::Sequence& sequence : sequences) sequence.queue({&token, 1});
      runtime::Scheduler::step(sequences.size(), [&](std::size_t index) { return &sequences[index]; });
    }
  };
  return options.batch / median_seconds(options.runs, rewind, decode) * options.generate;
}

std::uint64_t bytes_per_token(const Model& model, const SpeedOptions& options) {
  runtime::Engine& engine = *runtime::Access::engine(model);
  const std::uint64_t weights =
      runtime::bytes_of(options.session.adapters) + graph::bytes_per_step(engine.graph(), engine.weights());
  const int slots = std::max(options.depth + options.generate / 2, 1);
  return weights / options.batch +
         runtime::resolve_shape(engine, session_for(model, options.session, slots), UINT64_MAX)
             .max_cache_bytes;
}

}  // namespace

SessionOptions session_for(const Model& model, SessionOptions options, int tokens) {
  if (options.context != 0) return options;
  // Virtual tokens are attention sinks, which may fill only part of a context.
  const int virtual_tokens = runtime::virtual_tokens_of(options.adapters);
  const int trained = model.info().trained_context;
  options.context = std::min(
      virtual_tokens + std::max({std::min(tokens, trained), cache::kMinContext, virtual_tokens}), trained);
  return options;
}

Speed measure_speed(const Model& model, const SpeedOptions& options) {
  if (std::min({options.prompt, options.generate, options.depth}) < 0 || options.runs < 1) {
    fail(ErrorCode::kInvalidArgument, "a benchmark needs at least one run, and no negative count");
  }
  if (options.batch < 1 || options.batch > runtime::kPassRows) {
    fail(ErrorCode::kInvalidArgument, "a batch has from 1 to {} sessions, not {}", runtime::kPassRows,
         options.batch);
  }
  if (std::int64_t{options.depth} + options.generate > runtime::kMaxTokens)
    fail(ErrorCode::kTooLarge, "a session takes at most {} tokens", with_commas(runtime::kMaxTokens));
  return {.prefill_tokens_per_s = options.prompt > 0 ? prefill_rate(model, options) : 0,
          .decode_tokens_per_s = options.generate > 0 ? decoding_rate(model, options) : 0,
          .bytes_per_token = bytes_per_token(model, options)};
}

}  // namespace kinglet::device
