#include "tools/eval/speculation.h"

#include <deque>

#include "base/progress.h"
#include "base/sampling_options.h"
#include "runtime/access.h"
#include "runtime/generation.h"

namespace kinglet::eval {
namespace {

constexpr std::size_t kRoundTokens = 12;

class TimedReply {
 public:
  TimedReply(const Model& model, SessionOptions session, const DraftOptions& draft) {
    session.draft = draft;
    conversation_ = std::make_shared<runtime::Conversation>(runtime::Access::engine(model), session);
  }

  void start(std::span<const Token> prompt, const ReplyOptions& options) {
    generation_.emplace(conversation_, prompt, options);
  }

  // Returns whether the reply is still running.
  bool run_to(std::size_t tokens, FunctionRef<void()> on_step) {
    while (generation_->finish_reason() == FinishReason::kNone && generation_->tokens().size() < tokens) {
      on_step();
      runtime::Generation::step(1, [&](std::size_t) -> runtime::Generation& { return *generation_; });
    }
    unwrap(generation_->status());
    return generation_->finish_reason() == FinishReason::kNone;
  }

  const runtime::Generation& reply() const { return *generation_; }
  double draft_seconds() const { return conversation_->sequence.cache().draft_seconds(); }

 private:
  std::shared_ptr<runtime::Conversation> conversation_;
  std::optional<runtime::Generation> generation_;
};

}  // namespace

Speculation& Speculation::operator+=(const Speculation& other) {
  replies += other.replies;
  identical += other.identical;
  tokens += other.tokens;
  drafted += other.drafted;
  accepted += other.accepted;
  seconds += other.seconds;
  plain_tokens += other.plain_tokens;
  plain_seconds += other.plain_seconds;
  return *this;
}

std::vector<Speculation> measure_speculation(const Model& model, const std::vector<Message>& prompt,
                                             const SpeculationOptions& options) {
  const runtime::Transcript transcript(*runtime::Access::engine(model));
  runtime::check_messages(prompt);
  const std::vector<Token> tokens =
      transcript.encode(0, prompt, runtime::Transcript::Ending::kGenerationPrompt).ids;
  // The same work for every model, whatever its own sampling settings.
  ReplyOptions reply = with_defaults(options.reply, Sampling());
  reply.loop_guard = false;
  reply.seed = reply.seed.value_or(0);
  std::deque<TimedReply> timed_replies;
  for (const DraftOptions& draft : options.drafts) timed_replies.emplace_back(model, options.session, draft);
  const TimedReply& plain = timed_replies.emplace_back(model, options.session, DraftOptions{.lookup = false});

  // Sessions reuse each other's prefill, so each is charged the draft time of the first with its draft.
  std::vector<double> prompt_seconds(options.drafts.size());
  const auto on_step = [&] { report_progress(options.progress, 0, "timing"); };
  for (std::size_t index = 0; index < timed_replies.size(); ++index) {
    timed_replies[index].start(tokens, reply);
    timed_replies[index].run_to(1, on_step);
    if (index == options.drafts.size() || !options.drafts[index].shared) continue;
    const auto* const own = runtime::Access::open(*options.drafts[index].shared).get();
    const auto first = std::ranges::find_if(options.drafts, [&](const DraftOptions& draft) {
      return draft.shared && runtime::Access::open(*draft.shared).get() == own;
    });
    prompt_seconds[index] = timed_replies[first - options.drafts.begin()].draft_seconds();
  }
  for (std::size_t round = 1, running = 1; running > 0; ++round) {
    running = 0;
    // The order rotates, so that none always follows the same one.
    for (std::size_t index = 0; index < timed_replies.size(); ++index)
      running +=
          timed_replies[(index + round) % timed_replies.size()].run_to(round * kRoundTokens, on_step) ? 1 : 0;
  }

  std::vector<Speculation> results;
  for (std::size_t index = 0; index < options.drafts.size(); ++index) {
    const runtime::Generation& own = timed_replies[index].reply();
    results.push_back({.replies = 1,
                       .identical = std::ranges::equal(own.tokens(), plain.reply().tokens()) ? 1 : 0,
                       .tokens = own.stats().decoded_tokens,
                       .drafted = own.stats().guessed_tokens,
                       .accepted = own.stats().accepted_tokens,
                       .seconds = own.stats().decode_seconds + prompt_seconds[index],
                       .plain_tokens = plain.reply().stats().decoded_tokens,
                       .plain_seconds = plain.reply().stats().decode_seconds});
  }
  return results;
}

}  // namespace kinglet::eval
