#include "device/workload.h"

#include "runtime/scheduler.h"

namespace kinglet::device {
namespace {

using runtime::Phase;
using runtime::Sequence;

constexpr int kDecodedTokens = 32;

}  // namespace

Workload::Workload(const std::shared_ptr<runtime::Engine>& engine, const Shape& shape,
                   FunctionRef<bool()> stop)
    : shape_(shape) {
  const int context = engine->info().trained_context;
  const bool is_prompt = shape.phase == Phase::kPrefill;
  start_ = is_prompt ? 0 : std::max(std::min(shape.tokens, context - kDecodedTokens), 1);
  end_ = std::min(is_prompt ? shape.tokens : start_ + kDecodedTokens, context);
  while (std::ssize(sequences_) < shape.batch) {
    Sequence& sequence = sequences_.emplace_back(
        engine, SessionOptions{.context = std::min(std::max(end_, cache::kMinContext), context)});
    sequence.cache().set_top_logits_only(!is_prompt);  // as in a reply
    queue(sequence, start_);
    runtime::Scheduler::run(sequence, stop);
  }
}

void Workload::queue(Sequence& sequence, int count) {
  for (int index = 0; index < count; ++index) {
    const auto token = static_cast<Token>(rng_() % sequence.engine().info().vocabulary);
    sequence.queue({&token, 1});
  }
}

void Workload::restart() {
  for (Sequence& sequence : sequences_) sequence.truncate(start_, start_);
}

bool Workload::pass(FunctionRef<bool()> stop) {
  if (sequences_.front().done() == end_) restart();
  for (Sequence& sequence : sequences_) {
    if (sequence.pending() == 0) queue(sequence, shape_.phase == Phase::kPrefill ? end_ : 1);
  }
  return runtime::Scheduler::step(
      sequences_.size(), [&](std::size_t index) { return &*std::next(sequences_.begin(), index); }, stop);
}

PhaseTraffic Workload::traffic() const {
  const Traffic all = sequences_.front().engine().runner().counters().traffic();
  return shape_.phase == Phase::kPrefill ? all.prompt : all.decoding;
}

}  // namespace kinglet::device
