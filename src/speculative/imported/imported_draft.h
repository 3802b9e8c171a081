// Runs a drafter that a model's maker ships: see models/drafters.h. One with keys and values of its own, like
// Qwen3.5's MTP layer, has a single layer and keeps them in the draft's cache. One without, like Gemma 4's
// assistant, reads the target's KV cache, and needs only the last token's hidden state.
#pragma once

#include "format/container.h"
#include "models/drafters.h"
#include "speculative/draft_head.h"

namespace kinglet::speculative {

// Version 2 of the draft's file is for these, so that trained drafts still open in earlier releases.
constexpr format::FileKind kImportedDraftFile = {5, 2, "shared draft", "Copy or make it again"};
// With clusters, the token of each row of the LM head.
constexpr const char* kHeadTokensSection = "head_tokens";

class ImportedDraft final : public DraftModel {
 public:
  // Borrows the target's graph and weights, and the bytes of `file`, which `weights` are views of.
  ImportedDraft(const format::Container& file, models::DrafterGraph drafter, graph::Weights weights,
                const graph::Graph& target, const graph::Weights& target_weights);

  std::unique_ptr<DraftHead> make_head(const Target& target, int pass_rows) const override;

 private:
  class Head;

  std::size_t own_head_bytes(const Target& target) const override;
  int cluster_size() const;
  int logit_count() const;

  models::DrafterGraph drafter_;
  const graph::Graph& target_;
  const graph::Weight& embedding_;
  const graph::Weight& head_;
  const graph::Op* attention_;  // null unless it has keys and values of its own
  std::span<const Token> head_tokens_;
};

}  // namespace kinglet::speculative
