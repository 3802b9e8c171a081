#include "train/workspace.h"

namespace kinglet::train {
namespace {

int widest(const graph::Graph& graph) {
  return std::max(Network::widest_matrix(graph), NextTokenLoss::kPartTokens);
}

}  // namespace

Machine machine_of(runtime::Engine& engine, int capacity) {
  return {engine.path(), engine.graph(), engine.weights(), engine.workers(), engine.info().prompt_threads,
          capacity};
}

Workspace::Workspace(runtime::Engine& engine, int capacity)
    : engine_(engine),
      products_(machine_of(engine, capacity), widest(engine.graph())),
      network_(machine_of(engine, capacity), products_),
      loss_(machine_of(engine, capacity), products_) {}

std::uint64_t Workspace::bytes(const Machine& machine) {
  return Products::bytes(machine, widest(machine.graph)) + Network::bytes(machine) +
         NextTokenLoss::bytes(machine);
}

Loss Workspace::measure(const Batch& batch, Trainable* trainable, Report report) {
  return run(batch, trainable, false, report);
}

Loss Workspace::learn(const Batch& batch, Trainable& trainable, Report report) {
  return run(batch, &trainable, true, report);
}

Loss Workspace::run(const Batch& batch, Trainable* trainable, bool learns, Report report) {
  const graph::Graph& graph = engine_.graph();
  const double parts = (learns ? 2 : 1) * (graph.layer_count() + 1) + NextTokenLoss::parts(graph);
  int done = 0;
  runtime::Engine::Pause pause = engine_.pause();
  const auto between = [&] {
    pause.unlock();
    report(++done / parts);
    pause.lock();
  };
  network_.forward(batch, trainable, between);
  const Loss loss =
      loss_.measure(batch.targets, network_.output(), learns ? network_.output_gradient() : Rows(), between);
  if (learns) network_.backward(batch, *trainable, between);
  return loss;
}

}  // namespace kinglet::train
