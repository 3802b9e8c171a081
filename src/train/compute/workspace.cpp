#include "train/compute/workspace.h"

#include "base/usable_memory.h"

#ifdef __APPLE__
#include <TargetConditionals.h>
#endif

namespace kinglet::train {
namespace {

// A phone kills an app that takes too much, and without a budget nothing says what the app can afford.
std::uint64_t spare_bytes_without_budget() {
#if defined(__ANDROID__) || TARGET_OS_IPHONE
  return 0;
#else
  return usable_memory() / 16;
#endif
}

std::uint64_t kept_bytes(const ComputeContext& compute, int layers) {
  return Network::bytes(compute, 0, layers) - Network::bytes(compute, 0);
}

// Half of a budget's unused bytes stay for sessions, which run during a step.
int layers_to_keep(runtime::Engine& engine, const ComputeContext& compute) {
  const std::uint64_t spare =
      engine.pool().limit() == kNoLimit ? spare_bytes_without_budget() : engine.pool().unused_bytes() / 2;
  int fits = 0;
  for (int too_many = compute.graph.layer_count() + 1; too_many - fits > 1;) {
    const int middle = (fits + too_many) / 2;
    (kept_bytes(compute, middle) <= spare ? fits : too_many) = middle;
  }
  return fits;
}

}  // namespace

ComputeContext compute_context_of(runtime::Engine& engine, int capacity) {
  return {engine.cpu_path(),
          engine.graph(),
          engine.weights(),
          engine.runner().workers(),
          engine.info().prompt_threads,
          capacity};
}

TrainingLock::TrainingLock(runtime::Engine& engine, Report report, int parts)
    : lock_(engine.runner().lock_exclusive()), report_(report), parts_(parts) {
  engine.runner().verify_once();
}

void TrainingLock::end_part() {
  lock_.unlock();
  if (report_) report_(static_cast<double>(++done_) / parts_);
  lock_.lock();
}

Workspace::Workspace(runtime::Engine& engine, const ComputeContext& compute)
    : stages_(compute.graph.layer_count() + 1),
      engine_(engine),
      kept_layers_(layers_to_keep(engine, compute)),
      kept_activations_(engine.pool(), kept_bytes(compute, kept_layers_)),
      network_(compute, NextTokenLoss::kChunkTokens, kept_layers_),
      loss_(compute, network_.linear()) {}

std::uint64_t Workspace::bytes(const ComputeContext& compute) {
  return Network::bytes(compute, NextTokenLoss::kChunkTokens) + NextTokenLoss::bytes(compute);
}

Loss Workspace::run(const Batch& batch, const Job& job, Report report) {
  const bool runs_backward = job.with_gradient && !job.stops_at_head;
  TrainingLock lock(engine_, report,
                    (runs_backward ? 2 : 1) * stages_ + (job.with_lm_loss ? loss_.chunks() : 0));
  const auto yield_engine = [&] { lock.end_part(); };
  network_.forward(batch, job.trainable, yield_engine);
  const Rows gradient = job.with_gradient ? network_.output_gradient() : Rows();
  const Loss loss = job.with_lm_loss ? loss_.evaluate(batch.targets, network_.output(), gradient,
                                                      yield_engine, job.extra_gradients)
                                     : Loss();
  if (job.output_hook) job.output_hook(network_.output(), gradient);
  if (runs_backward) network_.backward(batch, *job.trainable, yield_engine);
  return loss;
}

}  // namespace kinglet::train
