#include "runtime/reward/reward_file.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "graph/truncate.h"
#include "runtime/reward/pooler.h"

namespace kinglet::runtime {

void write_reward_file(const std::filesystem::path& path, const Engine& engine, const RewardWeights& weights,
                       const format::Evaluation& evaluation) {
  format::ContainerWriter file(path, kRewardFile);
  adapter::write_sections(file, engine.graph(), engine.info().checkpoint, weights.lora);
  file.add("layers", std::array<std::int32_t, 1>{weights.layers});
  file.add("head", weights.head);
  format::write_evaluation(file, evaluation);
  file.commit();
}

RewardWeights read_reward_file(const format::Container& file, const Engine& engine,
                               adapter::Reserve reserve) {
  const graph::Graph& graph = engine.graph();
  const std::size_t count = feature_count(graph);
  adapter::QuantizedTensors lora =
      adapter::read_sections(file, graph, engine.info().checkpoint,
                             [&](std::uint64_t bytes) { reserve(bytes + count * sizeof(float)); });
  const auto layers = file.checked_value<std::int32_t>("layers", "its layers do not fit the model");
  if (layers < graph::min_truncated_layers(graph) || layers > graph.layer_count() || !lora.prompt.empty())
    file.fail_damaged("its layers do not fit the model");
  const std::span head(format::read_floats(file, "head", count), count);
  if (!tensor::all_finite(head)) file.fail_damaged("it holds a NaN or an infinity");
  return {layers, {head.begin(), head.end()}, std::move(lora)};
}

}  // namespace kinglet::runtime
