#include "train/tasks/replay.h"

#include "runtime/access.h"
#include "runtime/open_adapter.h"
#include "runtime/sequence.h"
#include "train/random.h"
#include "train/text_generation.h"

namespace kinglet::train {
namespace {

constexpr int kReplayedTokens = 128;
constexpr int kSampledTogether = 8;  // windows: fewer would leave decoding memory-bound

}  // namespace

// A step replays half as many tokens as it has new ones. Sampling keeps a prompt of up to half a window.
Replay::Replay(Adapter earlier, float chat_share, int capacity, std::uint64_t seed)
    : earlier_(std::move(earlier)),
      engine_(runtime::Access::open(earlier_)->reservation.engine()),
      chat_share_(chat_share),
      seed_(seed),
      virtual_tokens_(runtime::Access::open(earlier_)->weights.virtual_tokens()),
      chat_prefix_(chat_share > 0 ? chat_prefix(*engine_) : std::vector<Token>()),
      length_(
          std::min(kReplayedTokens + 2 * static_cast<int>(chat_prefix_.size()), capacity - virtual_tokens_)),
      windows_per_step_(
          std::clamp(capacity / (2 * kReplayedTokens), 1, capacity / (virtual_tokens_ + length_))),
      windows_per_group_(windows_per_step_ * std::max(kSampledTogether / windows_per_step_, 1)) {}

std::uint64_t Replay::sampling_bytes() const {
  return generation_bytes(engine_, windows_per_group_, length_, std::array{ScaledAdapter{earlier_}});
}

Batch Replay::batch(int step, Report report) {
  const std::int64_t first = std::int64_t{step} * windows_per_step_;
  if (const auto group = static_cast<int>(first / windows_per_group_); group != group_)
    sample_group(group, report);
  Batch batch;
  for (const std::vector<Token>& window :
       std::span(windows_).subspan(first % windows_per_group_, windows_per_step_)) {
    batch.append(virtual_tokens_, window, 1);
  }
  return batch;
}

void Replay::sample_group(int group, Report report) {
  std::mt19937_64 random = random_stream(~seed_, group);  // the data's order has the seed's own streams
  std::vector<std::vector<Token>> windows(windows_per_group_, text_prefix(*engine_));
  for (std::vector<Token>& window : windows) {
    if (!chat_prefix_.empty() && static_cast<float>(random() % 1000) < 1000 * chat_share_)
      window = chat_prefix_;
  }
  generate_continuations(engine_, windows, length_, random(), report, std::array{ScaledAdapter{earlier_}});
  windows_ = std::move(windows);
  group_ = group;
}

}  // namespace kinglet::train
