#include "tools/cli/models/pack_budget.h"

#include <algorithm>

#include "base/budget.h"
#include "base/error.h"
#include "kinglet/session.h"
#include "quantize/allocation/bit_widths.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet::cli {
namespace {

// Until the KV cache holds this many tokens uncompressed, memory is better spent on it than on the weights.
constexpr int kUsefulContext = 512;
constexpr std::uint64_t kWeightsPerStepByte = 16;  // a step is half a bit per weight

std::uint64_t runtime_memory_bytes(const Model& model, const SessionOptions& session) {
  const int context = model.info().trained_context > kUsefulContext ? kUsefulContext : 0;
  const MemoryUse useful = unwrap(model.estimate_memory({.context = context}));
  return std::max(useful.mapped + useful.dirty, unwrap(model.estimate_memory(session)).least) -
         model.info().file_bytes;
}

}  // namespace

bool has_room_for_a_session(const Model& model, const PackBudget& budget) {
  runtime::MemoryPool& pool = runtime::Access::engine(model)->pool();
  pool.set_limit_unchecked(budget.memory);
  const bool has_room = static_cast<bool>(Session::create(model, budget.session));
  pool.set_limit_unchecked(kNoLimit);
  return has_room;
}

std::optional<ReducedSize> reduced_size(const Model& model, const PackBudget& budget) {
  const runtime::Engine& engine = *runtime::Access::engine(model);
  const graph::Graph& graph = engine.graph();
  const std::uint64_t non_matrix_bytes =
      model.info().file_bytes - quantize::matrix_bytes(graph, quantize::bit_widths_of(engine.weights()));
  const std::uint64_t smallest =
      non_matrix_bytes + quantize::matrix_bytes(graph, quantize::BitsPreset::named("4").bit_widths(graph));
  const std::uint64_t default_bytes =
      non_matrix_bytes +
      quantize::default_matrix_bytes(graph, non_matrix_bytes, engine.description().history.source_bits);
  const std::uint64_t runtime_bytes = runtime_memory_bytes(model, budget.session);
  const std::uint64_t available = std::max(budget.memory - std::min(budget.memory, runtime_bytes), smallest);
  if (default_bytes <= available) return std::nullopt;

  const std::uint64_t step_bytes = graph.parameters() / kWeightsPerStepByte + 1;
  const std::uint64_t step = (available - smallest) / step_bytes;
  const std::uint64_t bytes = smallest + step * step_bytes;
  return ReducedSize{
      static_cast<int>(step), bytes,
      fmt::format("to leave room in --memory for the KV cache, this model is packed to {:.1f} MB. "
                  "The default packing has {:.1f} MB, and is used from a budget of {}.",
                  static_cast<double>(bytes) / 1e6, static_cast<double>(default_bytes) / 1e6,
                  bytes_and_megabytes(default_bytes + runtime_bytes))};
}

}  // namespace kinglet::cli
