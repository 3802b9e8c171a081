#include "runtime/best_of.h"

#include <functional>
#include <list>
#include <map>

#include "base/progress.h"
#include "runtime/access.h"
#include "runtime/generation.h"
#include "runtime/reward/open_reward.h"
#include "runtime/scheduler.h"

namespace kinglet::runtime {
namespace {

constexpr int kMaxCandidates = 64;
constexpr std::uint64_t kSeedStep = 0x9E3779B97F4A7C15;  // so that neighboring seeds share no candidate
constexpr double kPromptShare = 0.1;                     // of the progress
constexpr double kScoringShare = 0.1;
constexpr double kTypicalTokens = 200;

class BestOfN {
 public:
  BestOfN(const std::shared_ptr<Conversation>& chat, HistoryEdit history, const BestOfOptions& options,
          const Progress& progress)
      : chat_(chat),
        options_(options),
        progress_(progress),
        prompt_(chat->transcript->prompt(history, Transcript::Ending::kGenerationPrompt)),
        history_(std::move(history)) {
    // Copies the whole history, so that it stays valid whatever the app's callback does.
    const std::span<const Message> kept = chat->transcript->messages().first(std::exchange(history_.kept, 0));
    history_.added.insert(history_.added.begin(), kept.begin(), kept.end());
    history_.added.push_back({"assistant", ""});
  }

  BestOfN(const BestOfN&) = delete;
  BestOfN& operator=(const BestOfN&) = delete;
  ~BestOfN() {
    if (in_reply_) chat_->sequence.cache().end_reply();
  }

  // Batches as many candidates as fit in memory. If no branch fits, the chat itself generates them in turn.
  std::vector<Candidate> sample() {
    prompt_stats_ = prefill();
    for (bool has_more = true; has_more && sample_in_branches();) {
      has_more = candidates_.size() < static_cast<std::size_t>(options_.count);
      if (has_more) prompt_stats_.prompt_seconds += prefill().prompt_seconds;
    }
    for (int index = 0; index < options_.count; ++index) {
      if (candidates_.contains(index)) continue;
      std::list<ActiveCandidate> one;
      start(index, chat_, one);
      run(one);
    }
    std::vector<Candidate> all;
    all.reserve(candidates_.size());
    for (auto& [index, candidate] : candidates_) all.push_back(std::move(candidate));
    return all;
  }

  // Sorts by reward, highest first. Equal scores keep their order.
  std::vector<Candidate> ranked(std::vector<Candidate> candidates) const {
    if (!options_.reward) return candidates;
    const std::span<const Message> messages = std::span(history_.added).first(history_.added.size() - 1);
    std::vector<Message> replies;
    for (const Candidate& candidate : candidates) replies.emplace_back(candidate.message).thinking.clear();
    const std::vector<float> scores =
        Access::open(*options_.reward).score(messages, replies, [&](double done) {
          notify(1 - kScoringShare * (1 - done));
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
    chat_->transcript->set_last_prompt(std::move(prompt_));
    chat_->has_unanswered_tokens = false;
  }

 private:
  struct ActiveCandidate {
    int index = 0;
    std::shared_ptr<Conversation> conversation;
    std::optional<Generation> reply;
  };

  void notify(double done) const { report_progress(progress_, done, "sampling"); }

  // Prefills the chat's own KV cache, so that its next turn can reuse the prompt.
  ReplyStats prefill() {
    // A reply that is cancelled at once leaves its prompt queued, and the history alone.
    ReplyStats stats =
        Generation(chat_, prompt_.encoded.ids, options_.reply, history_, prompt_.system_tokens).stats();
    Sequence& sequence = chat_->sequence;
    in_reply_ = true;
    sequence.cache().begin_reply();
    sequence.replace(sequence.size(), {});  // to recompute the logits, which that reply freed
    while (sequence.pending() > 0) {
      notify(steps_ > 0 ? sampling_progress() : kPromptShare * sequence.done() / sequence.size());
      stats.prompt_seconds += seconds_of([&] { Scheduler::step(sequence); });
    }
    return stats;
  }

  double sampling_progress() const {
    const int limit = options_.reply.max_tokens;
    const double typical = limit > 0 ? std::min(limit / 2.0, kTypicalTokens) : kTypicalTokens;
    return kPromptShare + (1 - kPromptShare - kScoringShare) * steps_ / (steps_ + typical);
  }

  void start(int index, const std::shared_ptr<Conversation>& conversation,
             std::list<ActiveCandidate>& batch) const {
    ReplyOptions options = options_.reply;
    options.pace = 0;
    if (options.seed) *options.seed += index * kSeedStep;
    ActiveCandidate& running = batch.emplace_back();
    running.index = index;
    running.conversation = conversation;
    running.reply.emplace(conversation, prompt_.encoded.ids, options, history_, prompt_.system_tokens)
        .make_candidate();
  }

  // Returns whether any candidate was finished.
  bool sample_in_branches() {
    const int max_tokens =
        options_.reply.max_tokens > 0 ? options_.reply.max_tokens : chat_->sequence.context();
    std::list<ActiveCandidate> batch;
    for (int index = 0; index < options_.count; ++index) {
      if (candidates_.contains(index)) continue;
      const auto branch = guarded([&] { return std::make_shared<Conversation>(*chat_, max_tokens); });
      if (!branch && branch.error().code() == ErrorCode::kOutOfBudget) break;
      if (unwrap(branch)->sequence.cache().is_aborted()) break;
      start(index, *branch, batch);
    }
    const std::size_t before = candidates_.size();
    run(batch);
    return candidates_.size() > before;
  }

  // A candidate leaves the batch when it finishes or its branch is aborted, so the others get its memory.
  void run(std::list<ActiveCandidate>& batch) {
    std::vector<Generation*> replies;
    while (!batch.empty()) {
      notify(sampling_progress());
      ++steps_;
      replies.clear();
      for (ActiveCandidate& running : batch) replies.push_back(&running.reply.value());
      Generation::step(replies.size(), [&](std::size_t index) -> Generation& { return *replies[index]; });
      batch.remove_if([&](const ActiveCandidate& running) {
        const Generation& reply = running.reply.value();
        unwrap(reply.status());
        if (reply.finish_reason() == FinishReason::kNone)
          return running.conversation->sequence.cache().is_aborted();
        ReplyStats stats = reply.stats();
        stats.reused_tokens = prompt_stats_.reused_tokens;
        stats.prompt_seconds += prompt_stats_.prompt_seconds;
        candidates_[running.index] = {reply.message(),
                                      0,
                                      reply.finish_reason(),
                                      {reply.tokens().begin(), reply.tokens().end()},
                                      stats,
                                      {reply.logprobs().begin(), reply.logprobs().end()}};
        return true;
      });
    }
  }

  std::shared_ptr<Conversation> chat_;
  const BestOfOptions& options_;
  const Progress& progress_;
  Prompt prompt_;
  HistoryEdit history_;
  ReplyStats prompt_stats_;
  std::map<int, Candidate> candidates_;  // those that are finished
  double steps_ = 0;
  bool in_reply_ = false;
};

}  // namespace

std::vector<Candidate> best_of(const std::shared_ptr<Conversation>& chat, HistoryEdit history,
                               const BestOfOptions& options, const Progress& progress) {
  if (options.count < 1 || options.count > kMaxCandidates)
    fail(ErrorCode::kInvalidArgument, "the candidates must be from 1 to {}, not {}", kMaxCandidates,
         options.count);
  BestOfN search(chat, std::move(history), options, progress);
  std::vector<Candidate> candidates = search.ranked(search.sample());
  search.record(candidates.front().message);
  return candidates;
}

}  // namespace kinglet::runtime
