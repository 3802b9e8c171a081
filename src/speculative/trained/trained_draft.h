// The draft head that `kinglet train draft` makes. docs/internals/speculative-decoding.md says how it works.
#pragma once

#include "speculative/draft_head.h"
#include "speculative/trained/draft_file.h"
#include "speculative/trained/draft_graph.h"

namespace kinglet::speculative {

class TrainedDraft final : public DraftModel {
 public:
  explicit TrainedDraft(Weights file);

  const Weights& file() const { return file_; }
  std::unique_ptr<DraftHead> make_head(const Target& target, int pass_rows) const override;

 private:
  class Head;

  std::size_t own_head_bytes(const Target& target) const override;

  Weights file_;
  DraftGraph graph_;
};

}  // namespace kinglet::speculative
