// The matmul and attention kernels, each over far more memory than the caches hold, as in a model.
#include <sys/mman.h>

#include <chrono>
#include <cstring>

#include "base/error.h"
#include "base/workers.h"
#include "bench/harness.h"
#include "bench/random_model.h"
#include "cache/int8_cache.h"
#include "tensor/matmul.h"

namespace kinglet::bench {
namespace {

constexpr std::size_t kWeightBytes = 400'000'000;

// Runs all tasks once for each iteration, and returns the iterations a second.
double run_tasks(benchmark::State& state, Workers& workers, int tasks, Workers::Task task) {
  const auto began = std::chrono::steady_clock::now();
  while (state.KeepRunning()) workers.parallel_for(tasks, workers.count(), task);
  return static_cast<double>(state.iterations()) /
         std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

const Pages& weight_memory() {
  static const Pages kPages(kWeightBytes);
#ifdef MADV_HUGEPAGE
  madvise(kPages.as<void>(), kWeightBytes, MADV_HUGEPAGE);
#endif
  return kPages;
}

void matmul(benchmark::State& state, const Setting& setting, tensor::Width width, int columns, int tokens) {
  tensor::Matrix matrix{.data = weight_memory().as<std::uint8_t>(), .width = width, .columns = columns};
  const int tasks = static_cast<int>(kWeightBytes / (tokens > kernels::kStreamedTokens ? 8 : 1) /
                                     matrix.panel_bytes() / kernels::kTaskPanels);
  matrix.rows = tasks * tensor::kTaskRows;
  const std::vector<std::uint8_t> panel = random_panel(matrix);
  for (int copy = 0; copy < matrix.panel_count(); ++copy)
    std::ranges::copy(panel, weight_memory().as<std::uint8_t>() + copy * panel.size());
  const std::vector<float> ones(matrix.padded_columns(), 1);
  if (!matrix.is_float()) matrix.multiplier = ones.data();

  const tensor::BatchLimits limits{tokens, columns, matrix.is_float()};
  std::vector<tensor::TaskMemory> memory;
  while (std::ssize(memory) < setting.threads) memory.emplace_back(limits);
  tensor::Operand operand(*setting.path, limits);
  operand.begin(matrix, tokens);
  for (int token = 0; token < tokens; ++token) operand.set(token, ones.data(), memory[0]);
  tensor::Tiling tiling(operand.wants_spacing());
  tiling.add(matrix);
  Workers workers(setting.threads);
  const double rate = run_tasks(state, workers, tasks, [&](int task, int worker) {
    operand.multiply(matrix, tiling.task(task), memory[worker], memory[worker].tile(0));
  });
  report(state, setting, rate * matrix.rows * columns * tokens, rate * static_cast<double>(matrix.bytes()));
}

// `count` queries share each key head. Each head's cache holds 4,096 tokens.
void attention(benchmark::State& state, const Setting& setting, int count) {
  constexpr int kSlots = 4096;
  constexpr graph::AttentionShape kShape = {256, 256, 64, 0.125F};
  const std::vector<float> ones(cache::KeyProfile::floats(kShape), 1);
  cache::Int8Cache cache(*setting.path, kShape, kSlots, ones.data());
  for (int index = 0; index < kShape.key_heads * kSlots; ++index)
    cache.append(index % kSlots, index / kSlots, ones.data(), ones.data());
  graph::Queries first{};
  for (; first.count < count; ++first.count) {
    first.positions[first.count] = kSlots - 1;
    cache.set_query(first, first.count, ones.data());
  }
  Workers workers(setting.threads);
  const double rate = run_tasks(state, workers, kShape.key_heads, [&](int head, int /*worker*/) {
    graph::Queries queries = first;
    queries.head = head;
    constexpr int kStride = kernels::partial_floats(kShape.head_size);
    float partials[kernels::kQueryTile * kStride];
    for (int segment = 0; segment < kSlots / kernels::kSegmentSlots; ++segment)
      cache.attend(queries, segment, {partials, kStride});
  });
  report(state, setting, rate * 2 * kShape.key_heads * kSlots * kShape.head_size * count,
         rate * static_cast<double>(cache::Int8Cache::bytes(kShape, kSlots)));
}

void register_all(const Setting& setting) {
  for (const tensor::Width width :
       {tensor::Width::k4, tensor::Width::k6, tensor::Width::k8, tensor::Width::kF32}) {
    for (const int columns : {576, 2048, 8192}) {
      for (const int tokens : {1, 2, 4, 8, 256}) {
        const std::string name =
            fmt::format("matmul/bits:{}/columns:{}/tokens:{}", static_cast<int>(width), columns, tokens);
        benchmark::RegisterBenchmark(name.c_str(), matmul, setting, width, columns, tokens)
            ->UseRealTime()
            ->Iterations(10)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  for (const int count : {1, 3, 8, 12}) {
    benchmark::RegisterBenchmark(fmt::format("attention/queries:{}", count).c_str(), attention, setting,
                                 count)
        ->UseRealTime()
        ->Iterations(10)
        ->Unit(benchmark::kMillisecond);
  }
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run(argc, argv, kinglet::bench::register_all); }
