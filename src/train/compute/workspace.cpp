#include "train/compute/workspace.h"

namespace kinglet::train {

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
      network_(compute, NextTokenLoss::kChunkTokens),
      loss_(compute, network_.linear()) {}

std::uint64_t Workspace::bytes(const ComputeContext& compute) {
  return Network::bytes(compute, NextTokenLoss::kChunkTokens) + NextTokenLoss::bytes(compute);
}

Loss Workspace::run(const Batch& batch, const Job& job, Report report) {
  TrainingLock lock(engine_, report,
                    (job.with_gradient ? 2 : 1) * stages_ + (job.with_lm_loss ? loss_.chunks() : 0));
  const auto yield_engine = [&] { lock.end_part(); };
  network_.forward(batch, job.trainable, yield_engine);
  const Rows gradient = job.with_gradient ? network_.output_gradient() : Rows();
  const Loss loss = job.with_lm_loss ? loss_.evaluate(batch.targets, network_.output(), gradient,
                                                      yield_engine, job.extra_gradients)
                                     : Loss();
  if (job.output_hook) job.output_hook(network_.output(), gradient);
  if (job.with_gradient) network_.backward(batch, *job.trainable, yield_engine);
  return loss;
}

}  // namespace kinglet::train
