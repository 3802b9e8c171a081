#include "quantize/import/mergeable.h"

#include <algorithm>

#include "adapter/formats/read_adapter.h"
#include "base/error.h"

namespace kinglet::quantize {

std::vector<adapter::LowRank> read_adapter_to_merge(const std::filesystem::path& path, const Job& job,
                                                    const std::string& checkpoint) {
  const auto read_row = [&](graph::WeightId weight, int row, std::span<float> out) {
    job.source.read(weight, row, out);
  };
  adapter::Tensors tensors =
      adapter::read_adapter(path, {job.graph, checkpoint, read_row}, [](std::uint64_t /*bytes*/) {}).floats();
  if (!tensors.prompt.empty()) {
    fail(ErrorCode::kUnsupported,
         "{} has virtual tokens, which cannot be merged into weights. Open it as an adapter instead.",
         path.string());
  }
  if (std::ranges::count(tensors.layers, job.graph.embedding(), &adapter::LowRank::weight) > 0) {
    fail(
        ErrorCode::kUnsupported,
        "{} adapts lm_head, which this model ties to its embedding, so merging would change both. Open it as "
        "an adapter instead.",
        path.string());
  }
  return std::move(tensors.layers);
}

}  // namespace kinglet::quantize
