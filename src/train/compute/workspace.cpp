#include "train/compute/workspace.h"

namespace kinglet::train {
namespace {

int widest(const graph::Graph& graph) {
  return std::max(Network::widest_matrix(graph), NextTokenLoss::kPartTokens);
}

}  // namespace

ComputeContext compute_context_of(runtime::Engine& engine, int capacity) {
  return {engine.path(), engine.graph(), engine.weights(), engine.workers(), engine.info().prompt_threads,
          capacity};
}

Workspace::Workspace(runtime::Engine& engine, const ComputeContext& compute)
    : stages_(compute.graph.layer_count() + 1),
      engine_(engine),
      products_(compute, widest(compute.graph)),
      network_(compute, products_),
      loss_(compute, products_) {}

std::uint64_t Workspace::bytes(const ComputeContext& compute) {
  return QuantizedLinear::bytes(compute, widest(compute.graph)) + Network::bytes(compute) +
         NextTokenLoss::bytes(compute);
}

Loss Workspace::run(const Batch& batch, const Job& job, Report report) {
  const double parts = (job.learns ? 2 : 1) * stages_ + (job.predicts ? loss_.parts() : 0);
  int done = 0;
  runtime::Engine::Pause pause = engine_.pause();
  engine_.verify_once();
  const auto between = [&] {
    pause.unlock();
    report(++done / parts);
    pause.lock();
  };
  network_.forward(batch, job.trainable, between);
  const Rows gradient = job.learns ? network_.output_gradient() : Rows();
  const Loss loss =
      job.predicts ? loss_.measure(batch.targets, network_.output(), gradient, between, job.extra_gradients)
                   : Loss();
  if (job.judge) job.judge(network_.output(), gradient);
  if (job.learns) network_.backward(batch, *job.trainable, between);
  return loss;
}

}  // namespace kinglet::train
