#include "runtime/reward/pooler.h"

#include "runtime/sequence.h"

namespace kinglet::runtime {
namespace {

constexpr int kContendedRows = 32;

cache::CacheConfig design_for(Engine& engine, const graph::Graph& front, int max_tokens) {
  const bool is_float = graph::any_floats(engine.weights());
  cache::CacheConfig design = engine.cache_design(is_float ? CachePolicy::full() : CachePolicy::tiered(),
                                                  std::max(max_tokens, cache::kMinContext));
  design.graph = &front;
  return design;
}

std::size_t state_bytes(const graph::Graph& graph) {
  return kPassRows * graph::stride_for(graph.hidden_size()) * sizeof(float);
}

}  // namespace

Pooler::Pooler(const std::shared_ptr<Engine>& engine, const graph::Graph& front,
               const graph::Adapter* adapter, int max_tokens)
    : front_(front),
      adapter_(adapter),
      design_(design_for(*engine, front, max_tokens)),
      reservation_(engine, bytes(*engine, front, max_tokens), "scoring"),
      states_(state_bytes(front)),
      cache_(cache::make_cache(design_, design_.max_bytes())) {}

std::uint64_t Pooler::bytes(Engine& engine, const graph::Graph& front, int max_tokens) {
  const cache::CacheConfig design = design_for(engine, front, max_tokens);
  return design.max_bytes() + design.scratch_bytes(design.max_bytes()) + state_bytes(front);
}

// Returns the number of rows run.
int Pooler::read_some(const RewardInput& exchange) {
  Engine& engine = *reservation_.engine();
  engine.rest();
  Engine::PassLock turn(engine, Phase::kPrompt);
  const auto first = static_cast<int>(read_.size());
  const int rows = std::min({exchange.size() - first, cache_->make_room(),
                             turn.is_contended() ? kContendedRows : engine.settings().prompt_chunk});
  cache_->extend(rows);
  for (int row = 0; row < rows; ++row) {
    turn.add({.token = exchange.tokens[first + row],
              .position = first + row,
              .states = &cache_->states(),
              .adapter = adapter_,
              .want = first + row < exchange.reply_start ? graph::OutputKind::kNothing
                                                         : graph::OutputKind::kHidden,
              .layer = front_.layer_count() - 1,
              .output = state(row)});
  }
  turn.run({}, {0, front_.layer_count()});
  turn.count_tokens(rows);
  read_.insert(read_.end(), &exchange.tokens[first], &exchange.tokens[first] + rows);
  return rows;
}

void Pooler::pool(const RewardInput& exchange, std::span<float> features, FunctionRef<void(double)> report) {
  const Engine& engine = *reservation_.engine();
  engine.check_tokens(exchange.tokens);
  const kernels::FloatKernels& floats = *engine.path().floats;
  const graph::Op& norm = front_.ops[front_.ops.back().inputs[0]];
  const std::span<float> mean = features.first(norm.width);
  float* const last = &features[norm.width];
  std::ranges::fill(mean, 0.0F);

  read_.resize(cache_->rewind(std::min(shared_prefix(read_, exchange.tokens), exchange.reply_start)));
  cache_->mark_reply(exchange.reply_start);
  while (std::ssize(read_) < exchange.size()) {
    const auto first = static_cast<int>(read_.size());
    report(1.0 * first / exchange.size());
    const int rows = read_some(exchange);
    for (int row = std::max(exchange.reply_start - first, 0); row < rows; ++row) {
      floats.rms_norm(state(row), engine.weights()[norm.weight].vector, norm.epsilon, norm.width, last);
      floats.add(mean.data(), last, norm.width, mean.data());
    }
  }
  for (float& sum : mean) sum /= static_cast<float>(exchange.size() - exchange.reply_start);
}

}  // namespace kinglet::runtime
