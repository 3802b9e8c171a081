// Generative replay: text that an earlier adapter samples, in place of the data that it was trained on.
#pragma once

#include "kinglet/adapter.h"
#include "runtime/engine.h"
#include "train/compute/workspace.h"

namespace kinglet::train {

class Replay {
 public:
  // `chat_share` of the windows start as a chat does. Batches have at most `capacity` rows.
  Replay(Adapter earlier, float chat_share, int capacity, std::uint64_t seed);

  int rows() const { return windows_per_step_ * (virtual_tokens_ + length_ - 1); }  // of each batch
  std::uint64_t bytes() const { return std::uint64_t{1} * windows_per_group_ * length_ * sizeof(Token); }
  std::uint64_t sampling_bytes() const;  // the least that batch() reserves by itself

  // Every step has new text, which depends only on the seed and the step. So no checkpoint holds any.
  Batch batch(int step, Report report);

 private:
  void sample_group(int group, Report report);

  Adapter earlier_;
  std::shared_ptr<runtime::Engine> engine_;
  float chat_share_;
  std::uint64_t seed_;
  int virtual_tokens_;
  std::vector<Token> chat_prefix_;
  int length_;
  int windows_per_step_;
  int windows_per_group_;
  int group_ = -1;  // of `windows_`
  std::vector<std::vector<Token>> windows_;
};

}  // namespace kinglet::train
