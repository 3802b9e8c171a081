#include "quantize/import/drafter_tensors.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kinglet::quantize {
namespace {

constexpr const char* kTokenOrdering = "masked_embedding.token_ordering";

std::vector<Token> read_token_ordering(const format::Checkpoint& checkpoint, const std::string& folder,
                                       int vocabulary) {
  const auto refuse = [&] {
    fail(ErrorCode::kDamaged, "{}: {} must list each of the {} tokens once", folder, kTokenOrdering,
         with_commas(vocabulary));
  };
  if (checkpoint.shape(kTokenOrdering) != std::vector<std::int64_t>{vocabulary}) refuse();
  std::vector<Token> tokens;
  std::vector<char> is_listed(vocabulary);
  for (const std::int64_t token : checkpoint.read_integers(kTokenOrdering)) {
    if (token < 0 || token >= vocabulary || std::exchange(is_listed[token], 1) != 0) refuse();
    tokens.push_back(static_cast<Token>(token));
  }
  return tokens;
}

}  // namespace

DrafterTensors::DrafterTensors(const std::filesystem::path& folder, const models::DrafterGraph& drafter)
    : checkpoint_(folder) {
  if (drafter.head == graph::kNone) {
    for (const std::string& name : checkpoint_.names()) {
      if (name.starts_with("mtp.")) names_.insert(name);
    }
    if (!names_.empty()) return;
    fail(
        ErrorCode::kNotFound,
        "{} has no MTP layer. transformers leaves it out when it saves a model, so give the original folder.",
        folder.string());
  }
  head_ = drafter.graph.weights[drafter.head];
  names_ = checkpoint_.names();
  // Its inputs are the target's embeddings, so its own serve only as the LM head.
  for (const char* name : {kTokenOrdering, "lm_head.weight", "model.embed_tokens.weight"}) {
    if (name != head_.name) names_.erase(name);
  }
  if (drafter.cluster_scores != graph::kNone)
    head_tokens_ = read_token_ordering(checkpoint_, folder.string(), head_.rows);
}

void DrafterTensors::read(const std::string& name, std::uint64_t first, std::span<float> out) const {
  if (head_tokens_.empty() || name != head_.name) return checkpoint_.read(name, first, out);
  const std::uint64_t columns = head_.columns;
  while (!out.empty()) {
    const std::size_t count = std::min<std::uint64_t>(out.size(), columns - first % columns);
    checkpoint_.read(name, head_tokens_[first / columns] * columns + first % columns, out.first(count));
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace kinglet::quantize
