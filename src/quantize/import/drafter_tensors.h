// A drafter's tensors in a Hugging Face folder, without those of a model that shares the folder. If its LM
// head has clusters, the head's rows come cluster by cluster, so that each cluster is whole panels.
#pragma once

#include "format/checkpoint.h"
#include "kinglet/types.h"
#include "models/drafters.h"

namespace kinglet::quantize {

class DrafterTensors final : public format::NamedTensors {
 public:
  DrafterTensors(const std::filesystem::path& folder, const models::DrafterGraph& drafter);

  const std::vector<Token>& head_tokens() const { return head_tokens_; }  // by row; empty without clusters

  std::vector<std::string> last_tensor_names() const override { return checkpoint_.last_tensor_names(); }
  std::vector<std::int64_t> shape(const std::string& name) const override { return checkpoint_.shape(name); }
  void read(const std::string& name, std::uint64_t first, std::span<float> out) const override;
  const char* config_name() const override { return checkpoint_.config_name(); }

 private:
  format::Checkpoint checkpoint_;
  graph::WeightSpec head_;  // has no name if the head is the target's
  std::vector<Token> head_tokens_;
};

}  // namespace kinglet::quantize
