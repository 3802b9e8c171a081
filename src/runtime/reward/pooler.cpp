#include "runtime/reward/pooler.h"

#include "runtime/scheduler.h"

namespace kinglet::runtime {
namespace {

cache::CacheConfig cache_config_for(Engine& engine, const graph::Graph& backbone, int max_tokens) {
  const bool is_float = graph::any_floats(engine.weights());
  cache::CacheConfig config = engine.cache_config(is_float ? CachePolicy::full() : CachePolicy::tiered(),
                                                  std::max(max_tokens, cache::kMinContext));
  config.graph = &backbone;
  return config;
}

std::size_t state_bytes(const graph::Graph& graph) {
  return kPassRows * tensor::stride_for(graph.boundary_width()) * sizeof(float);
}

}  // namespace

Pooler::Pooler(const std::shared_ptr<Engine>& engine, const graph::Graph& backbone,
               const graph::Adapter* adapter, int max_tokens)
    : backbone_(backbone),
      adapter_(adapter),
      config_(cache_config_for(*engine, backbone, max_tokens)),
      reservation_(engine, bytes(*engine, backbone, max_tokens), "scoring"),
      stride_(tensor::stride_for(engine->graph().boundary_width())),
      states_(state_bytes(engine->graph())),
      cache_(cache::make_cache(config_, config_.max_bytes())) {}

std::uint64_t Pooler::bytes(Engine& engine, const graph::Graph& backbone, int max_tokens) {
  const cache::CacheConfig config = cache_config_for(engine, backbone, max_tokens);
  return config.max_bytes() + config.scratch_bytes(config.max_bytes()) + state_bytes(engine.graph());
}

// Returns the number of rows run.
int Pooler::run_pass(const RewardInput& input) {
  const auto first = static_cast<int>(cached_tokens_.size());
  const auto row_at = [&](int row) -> graph::Row {
    return {.token = input.tokens[first + row],
            .position = first + row,
            .states = &cache_->states(),
            .adapter = adapter_,
            .output_kind =
                first + row < input.reply_start ? graph::OutputKind::kNothing : graph::OutputKind::kHidden,
            .layer = backbone_.layer_count() - 1,
            .output = state(row)};
  };
  const int rows = Scheduler::prefill(*reservation_.engine(), *cache_, backbone_.layer_count(),
                                      input.size() - first, row_at);
  cached_tokens_.insert(cached_tokens_.end(), &input.tokens[first], &input.tokens[first] + rows);
  return rows;
}

void Pooler::pool(const RewardInput& input, std::span<float> features, FunctionRef<void(double)> report) {
  const Engine& engine = *reservation_.engine();
  engine.check_tokens(input.tokens);
  const kernels::FloatKernels& floats = *engine.cpu_path().floats;
  const graph::Op& norm = backbone_.ops[backbone_.ops.back().inputs[0]];
  const std::span<float> mean = features.first(norm.width);
  float* const last = &features[norm.width];
  std::ranges::fill(mean, 0.0F);

  cached_tokens_.resize(
      cache_->rewind(std::min(shared_prefix(cached_tokens_, input.tokens), input.reply_start)));
  cache_->mark_reply(input.reply_start);
  while (std::ssize(cached_tokens_) < input.size()) {
    const auto first = static_cast<int>(cached_tokens_.size());
    report(1.0 * first / input.size());
    const int rows = run_pass(input);
    for (int row = std::max(input.reply_start - first, 0); row < rows; ++row) {
      floats.rms_norm(state(row), engine.weights()[norm.weight].vector, norm.constant, norm.width, last);
      floats.add(mean.data(), last, norm.width, mean.data());
    }
  }
  for (float& sum : mean) sum /= static_cast<float>(input.size() - input.reply_start);
}

}  // namespace kinglet::runtime
