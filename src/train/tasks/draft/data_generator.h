// Generates a draft head's training data: the target model answers prompts with continuous batching, and its
// hidden states are recorded.
#pragma once

#include <deque>
#include <optional>

#include "runtime/reservation.h"
#include "runtime/sampling/sampler.h"
#include "runtime/sequence.h"
#include "runtime/transcript.h"
#include "train/tasks/draft/prompt_source.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::train {

class DataGenerator {
 public:
  static constexpr std::size_t kBatchSlots = 48;  // enough to be compute-bound, not memory-bound

  // Borrows `prompts` and `replies`, and resumes after the prompts that `replies` already answers. It uses
  // fewer slots than `max_slots` if the memory budget has no room for them.
  DataGenerator(const std::shared_ptr<runtime::Engine>& engine, const PromptSource& prompts,
                ReplyDataset& replies, std::uint64_t seed, std::size_t max_slots = kBatchSlots);

  // One batched forward pass. Finished replies are flushed to a file once there are enough.
  void step();
  std::uint64_t tokens() const;  // recorded, whether in a file or not
  // Cuts short the replies in progress, and flushes everything.
  void finish();

 private:
  struct Record {
    std::uint32_t request = 0;
    int reply_start = 0;
    std::vector<Token> tokens{};
    std::vector<std::byte> states{};
  };

  struct BatchSlot final : graph::HiddenStateHook {
    BatchSlot(const std::shared_ptr<runtime::Engine>& engine, const RecordingConfig& config, int context);
    bool wants(int depth) const override;
    void on_hidden_state(int depth, int position, const float* state) override;

    const RecordingConfig& recording;
    runtime::Sequence sequence;
    std::optional<runtime::Sampler> sampler;  // set while the slot has a request
    int first = 0;                            // the position that the record starts at
    Record record;
  };

  void start_request(BatchSlot& slot);
  void finish_request(BatchSlot& slot);
  void flush();

  const runtime::Engine& engine_;
  const PromptSource& prompts_;
  ReplyDataset& replies_;
  runtime::Transcript transcript_;
  std::uint64_t seed_;
  std::uint32_t next_request_;
  std::deque<BatchSlot> slots_;
  std::optional<runtime::Reservation> records_reservation_;
  std::vector<Record> finished_;
  std::uint64_t finished_tokens_ = 0;
};

}  // namespace kinglet::train
