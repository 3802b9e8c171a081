#include "runtime/encoder/encode.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/encoder/batch.h"

namespace kinglet::runtime {
namespace {

constexpr int kMaxDataParallelWidth = 512;
constexpr int kMaxDataParallelRows = 512;
// For each thread: the least that is worth its executor's page faults, and the most between reports of
// progress.
constexpr std::size_t kMinThreadBatches = 2;
constexpr std::size_t kMaxThreadBatches = 12;

using PieceBatch = std::span<const Piece>;

std::size_t thread_state_bytes(const Engine& engine) {
  return PassRunner::executor_options(engine).capacity * tensor::stride_for(engine.graph().hidden_size()) *
         sizeof(float);
}

struct ThreadExecutor {
  // As in a matmul's tasks, only one thread uses a matrix unit.
  ThreadExecutor(const Engine& engine, bool is_first)
      : executor(is_first || engine.cpu_path().beside_unit == nullptr ? engine.cpu_path()
                                                                      : *engine.cpu_path().beside_unit,
                 engine.graph(), workers, PassRunner::executor_options(engine)),
        states(thread_state_bytes(engine)) {}

  Workers workers{1};
  graph::Executor executor;
  Pages states;
  PhaseTraffic traffic;
};

// Each has at least one piece, however long.
std::vector<PieceBatch> into_batches(std::span<const Piece> pieces) {
  std::vector<PieceBatch> batches;
  for (; !pieces.empty(); pieces = pieces.subspan(batches.back().size())) {
    std::size_t count = 1;
    for (int rows = pieces[0].size(); count < std::min(pieces.size(), kMaxBatchPieces); ++count) {
      rows += pieces[count].size();
      if (rows > kPassRows) break;
    }
    batches.push_back(pieces.first(count));
  }
  return batches;
}

class BatchRunner {
 public:
  BatchRunner(Engine& engine, bool skips_prefix, std::size_t batches)
      : engine_(engine), skips_prefix_(skips_prefix), threads_(engine.info().prompt_threads) {
    if (batches < kMinThreadBatches * threads_) return;
    const std::uint64_t bytes = data_parallel_bytes(engine);
    if (bytes == 0 || !reservation_.emplace(engine.pool(), bytes).is_granted()) return;
    for (int thread = 0; thread < engine.runner().workers().count(); ++thread)
      executors_.push_back(std::make_unique<ThreadExecutor>(engine, thread == 0));
  }

  // How many of the remaining batches the next run() should get.
  std::size_t round_size(std::size_t remaining) const {
    if (executors_.empty() || remaining < threads_) return 1;
    return std::min(remaining, kMaxThreadBatches * threads_);
  }

  void run(std::span<const PieceBatch> batches, float* out) {
    engine_.runner().throttle();
    PassLock pass(engine_.runner(), Phase::kPrefill);
    const BatchContext shared = pass.encoder_context();
    const ScopedAffinity affinity(engine_.runner().settings().prompt.cpus);
    if (batches.size() == 1) return run_batch(engine_, shared, batches[0], skips_prefix_, out);
    engine_.runner().workers().parallel_for(
        static_cast<int>(batches.size()), shared.threads, [&](int task, int worker) {
          ThreadExecutor& own = *executors_[worker];
          run_batch(engine_, {own.executor, {own.states.as<float>(), shared.states.stride}, 1, own.traffic},
                    batches[task], skips_prefix_,
                    out + (batches[task].data() - batches[0].data()) * engine_.graph().encoder->width);
        });
    for (const std::unique_ptr<ThreadExecutor>& own : executors_) {
      shared.traffic.weights += std::exchange(own->traffic.weights, {});
      shared.traffic.tokens += std::exchange(own->traffic.tokens, 0);
    }
  }

 private:
  Engine& engine_;
  bool skips_prefix_;
  std::size_t threads_;
  std::optional<MemoryPool::TempReservation> reservation_;
  std::vector<std::unique_ptr<ThreadExecutor>> executors_;  // by worker
};

}  // namespace

std::uint64_t data_parallel_bytes(const Engine& engine) {
  const graph::Graph& graph = engine.graph();
  const int workers = std::max(engine.info().threads, engine.info().prompt_threads);
  if (engine.info().prompt_threads == 1 || graph.hidden_size() > kMaxDataParallelWidth ||
      graph.trained_context > kMaxDataParallelRows)
    return 0;
  return workers * (graph::Executor::bytes(graph, 1, PassRunner::executor_options(engine)) +
                    thread_state_bytes(engine));
}

void encode_pieces(Engine& engine, std::span<const Piece> pieces, bool skips_prefix, OnVector on_vector) {
  const graph::Encoder& encoder = *engine.graph().encoder;
  const std::vector<PieceBatch> batches = into_batches(pieces);
  BatchRunner runner(engine, skips_prefix, batches.size());
  std::vector<float> vectors;
  for (std::span rest(batches); !rest.empty();) {
    const std::span round = rest.first(runner.round_size(rest.size()));
    const std::span done(round.front().data(), &round.back().back() + 1);
    vectors.resize(done.size() * encoder.width);
    runner.run(round, vectors.data());
    if (!tensor::all_finite(vectors))
      fail(ErrorCode::kDamaged, "a result is not finite, so {} may be damaged", engine.file().name());
    for (std::size_t index = 0; index < done.size(); ++index) {
      const std::span vector = std::span(vectors).subspan(index * encoder.width, encoder.width);
      if (encoder.normalizes) normalize_vector(*engine.cpu_path().floats, vector);
      on_vector(done[index], vector);
    }
    rest = rest.subspan(round.size());
  }
}

void normalize_vector(const kernels::FloatKernels& floats, std::span<float> vector) {
  const float square = tensor::dot(floats, vector.data(), vector.data(), static_cast<int>(vector.size()));
  const float scale = 1 / std::max(std::sqrt(square), 1e-12F);
  for (float& value : vector) value *= scale;
}

}  // namespace kinglet::runtime
