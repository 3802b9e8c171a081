#include "runtime/best_of.h"

#include <deque>
#include <functional>

#include "base/progress.h"
#include "runtime/access.h"
#include "runtime/generation.h"
#include "runtime/reward/open_reward.h"

namespace kinglet::runtime {
namespace {

constexpr int kMostCandidates = 64;
constexpr std::uint64_t kSeedStep = 0x9E3779B97F4A7C15;  // so that neighbouring seeds share no candidate
constexpr double kPromptShare = 0.1;                     // of the progress
constexpr double kScoringShare = 0.1;
constexpr double kUsualTokens = 200;

class Contest {
 public:
  Contest(const std::shared_ptr<Conversation>& chat, Edit history, const BestOfOptions& options,
          const Progress& progress)
      : chat_(chat),
        options_(options),
        progress_(progress),
        prompt_(chat->transcript->prompt(history, Transcript::Ending::kAskForReply)),
        history_(std::move(history)) {
    // A copy of it all, which stays sound whatever the app's callback does.
    const std::span<const Message> kept = chat->transcript->messages().first(std::exchange(history_.kept, 0));
    history_.added.insert(history_.added.begin(), kept.begin(), kept.end());
    history_.added.push_back({"assistant", ""});
  }

  // The chat itself reads it, and so has it for its next turn.
  ReplyStats read_prompt() {
    // A reply that is cancelled at once leaves its prompt queued, and the history alone.
    ReplyStats stats =
        Generation(chat_, prompt_.encoded.ids, options_.reply, history_, prompt_.system_tokens).stats();
    Sequence& sequence = chat_->sequence;
    while (sequence.pending() > 0) {
      tell(kPromptShare * sequence.done() / sequence.size());
      stats.prompt_seconds += seconds_of([&] { Sequence::step(1, [&](std::size_t) { return &sequence; }); });
    }
    return stats;
  }

  std::vector<Candidate> sample(const ReplyStats& prompt) {
    std::vector<std::shared_ptr<Conversation>> forks;
    std::deque<Generation> replies;
    ReplyOptions options = options_.reply;
    options.pace = 0;
    for (int index = 0; index < options_.count; ++index) {
      forks.push_back(std::make_shared<Conversation>(*chat_));
      replies.emplace_back(forks.back(), prompt_.encoded.ids, options, history_, prompt_.system_tokens);
      if (options.seed) *options.seed += kSeedStep;
    }
    const auto is_running = [](const Generation& reply) {
      return reply.finish_reason() == FinishReason::kNone;
    };
    for (double steps = 0; std::ranges::any_of(replies, is_running); ++steps) {
      tell(kPromptShare + (1 - kPromptShare - kScoringShare) * steps / (steps + kUsualTokens));
      Generation::step(replies.size(), [&](std::size_t index) -> Generation& { return replies[index]; });
      for (const Generation& reply : replies) unwrap(reply.status());
    }
    std::vector<Candidate> candidates;
    for (const Generation& reply : replies) {
      ReplyStats stats = reply.stats();
      stats.reused_tokens = prompt.reused_tokens;
      stats.prompt_seconds += prompt.prompt_seconds;
      candidates.push_back({forks[candidates.size()]->transcript->messages().back(),
                            0,
                            reply.finish_reason(),
                            {reply.tokens().begin(), reply.tokens().end()},
                            stats});
    }
    return candidates;
  }

  // Equal scores keep their order.
  std::vector<Candidate> ranked(std::vector<Candidate> candidates) const {
    if (!options_.reward) return candidates;
    const std::span<const Message> messages = std::span(history_.added).first(history_.added.size() - 1);
    std::vector<Message> replies;
    for (const Candidate& candidate : candidates) replies.emplace_back(candidate.message).thinking.clear();
    const std::vector<float> scores =
        Access::open(*options_.reward).score(messages, replies, [&](double done) {
          tell(1 - kScoringShare * (1 - done));
        });
    std::vector<Candidate> sorted;
    for (std::size_t index = 0; index < scores.size(); ++index) {
      candidates[index].score = scores[index];
      sorted.insert(std::ranges::upper_bound(sorted, scores[index], std::greater(), &Candidate::score),
                    std::move(candidates[index]));
    }
    return sorted;
  }

  void record(const Message& reply) {
    history_.added.back() = reply;
    chat_->transcript->apply(std::move(history_));
    chat_->transcript->remember(std::move(prompt_));
    chat_->has_unanswered_tokens = false;
  }

 private:
  void tell(double done) const { report(progress_, done, "sampling"); }

  std::shared_ptr<Conversation> chat_;
  const BestOfOptions& options_;
  const Progress& progress_;
  Prompt prompt_;
  Edit history_;
};

}  // namespace

std::vector<Candidate> best_of(const std::shared_ptr<Conversation>& chat, Edit history,
                               const BestOfOptions& options, const Progress& progress) {
  if (options.count < 1 || options.count > kMostCandidates)
    fail(ErrorCode::kInvalidArgument, "the candidates must be from 1 to {}, not {}", kMostCandidates,
         options.count);
  Contest contest(chat, std::move(history), options, progress);
  std::vector<Candidate> candidates = contest.ranked(contest.sample(contest.read_prompt()));
  contest.record(candidates.front().message);
  return candidates;
}

}  // namespace kinglet::runtime
