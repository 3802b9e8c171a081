#include "runtime/scoring.h"

#include <array>
#include <cmath>

#include "base/progress.h"
#include "runtime/sampling/logprobs.h"
#include "runtime/scheduler.h"

namespace kinglet::runtime {
namespace {

constexpr std::size_t kMaxContinuations = 10'000;
// The scratch for verifying draft tokens holds this many rows of logits, and then a pass's hidden states.
constexpr int kHeadRows = speculative::kMaxRows - 1;

// A continuation has a row for each token but its last, which predicts the token after it.
class Scorer {
 public:
  Scorer(Sequence& sequence, std::span<const std::vector<Token>> continuations, int longest)
      : sequence_(sequence),
        engine_(sequence.engine()),
        continuations_(continuations),
        prompt_(sequence.size()),
        max_rows_(longest - 1),
        scores_(continuations.size()) {
    // A recurrent layer can go back to a branch only within the rows that it keeps.
    shares_rows_ = max_rows_ <= graph::RecurrentState::kMaxKeptRows ||
                   std::ranges::none_of(engine_.graph().layers,
                                        [](const graph::Layer& layer) { return layer.recurrent.heads > 0; });
  }

  std::vector<Score> run(const Progress& progress) && {
    for (bool has_first = false; !has_first || next_ < continuations_.size();) {
      const double prefilled = has_first ? 1 : 1.0 * sequence_.done() / sequence_.size();
      report_progress(
          progress, (prefilled + static_cast<double>(next_) / static_cast<double>(continuations_.size())) / 2,
          "scoring");
      if (sequence_.pending() > 0) {
        Scheduler::step(sequence_);
      } else if (!std::exchange(has_first, true)) {
        for (std::size_t index = 0; index < continuations_.size(); ++index) targets_.push_back({0, index, 0});
        add_logprobs(0, sequence_.logits());
      } else {
        step();
      }
    }
    double top = -INFINITY;
    double total = 0;
    for (const Score& score : scores_) top = std::max(top, score.logprob);
    for (Score& score : scores_) total += score.probability = std::exp(score.logprob - top);
    for (Score& score : scores_) score.probability /= total;
    return std::move(scores_);
  }

 private:
  // A token whose probability a row gives.
  struct Target {
    int row;
    std::size_t continuation;
    int index;
  };

  // A continuation that is too long for one pass is scored in parts, and each part then joins the sequence.
  void step() {
    int part = 0;
    const int start = sequence_.size() - prompt_;
    const int positions = std::clamp(max_rows_ - start, 1, kPassRows);
    if (!Scheduler::lend_pass(sequence_, positions,
                              [&](PassLock& pass, int slots) { part = run_pass(pass, slots, start); }))
      return;
    if (part > 0) {
      sequence_.queue(std::span(continuations_[next_]).subspan(start, part));
    } else if (start > 0) {
      sequence_.replace(prompt_, {});
      sequence_.cache().rebuild_if_overcompressed();  // or it would change the next one's score
    }
  }

  // Takes as many continuations as fit, each from `start` on. Returns the rows of one that is unfinished.
  int run_pass(PassLock& pass, int slots, int start) {
    float* const states = pass.verification_logits(kHeadRows).data();
    const std::size_t stride = pass.state_stride();
    const auto room = static_cast<int>((pass.verification_state(speculative::kMaxRows) - states) / stride);
    const int capacity = std::max(std::min(room, pass.max_tree_rows()), 1);
    const int max_depth = std::min(slots, capacity);
    const int layers = engine_.info().layers;
    std::array<int, kPassRows> path{};  // the last continuation's rows
    std::span<const Token> previous;
    int rows = 0;
    int depth = 0;
    int unfinished = 0;
    targets_.clear();
    for (bool is_full = false; !is_full && next_ < continuations_.size();) {
      const std::vector<Token>& whole = continuations_[next_];
      std::span<const Token> tokens = std::span(whole).first(whole.size() - 1).subspan(start);
      const int shared = shares_rows_ ? shared_prefix(tokens, previous) : 0;
      const bool is_long = std::ssize(tokens) > max_depth;
      if (rows > 0 && (is_long || rows + std::ssize(tokens) - shared > capacity)) break;
      if (is_long) tokens = tokens.first(unfinished = max_depth);
      for (int at = 0; at < std::ssize(tokens); ++at) {
        if (at >= shared) {
          graph::Row row = sequence_.cache().row_at(at);
          row.token = tokens[at];
          row.hook = nullptr;
          row.output_kind = graph::OutputKind::kHidden;
          row.layer = layers - 1;
          row.output = states + rows * stride;
          pass.add(row);
          path[at] = rows++;
        }
        targets_.push_back({path[at], next_, start + at + 1});
      }
      if (std::ssize(tokens) > shared) previous = tokens;
      depth = std::max(depth, static_cast<int>(tokens.size()));
      is_full = is_long || start > 0;
      if (!is_long) ++next_;
    }
    if (rows == 0) return 0;
    sequence_.cache().begin(depth);
    pass.run();
    for (int first = 0; first < rows; first += kHeadRows) {
      const int count = std::min(kHeadRows, rows - first);
      for (int index = 0; index < count; ++index) {
        pass.add({.input = states + (first + index) * stride,
                  .output_kind = graph::OutputKind::kLogits,
                  .output = pass.verification_logits(index).data()});
      }
      pass.run({}, {.first = layers});
      for (int index = 0; index < count; ++index)
        add_logprobs(first + index, pass.verification_logits(index));
    }
    return unfinished;
  }

  void add_logprobs(int row, std::span<const float> logits) {
    const double total = log_sum_exp(*engine_.cpu_path().floats, logits);
    for (const Target& target : targets_) {
      if (target.row != row) continue;
      const Token token = continuations_[target.continuation][target.index];
      Score& score = scores_[target.continuation];
      score.logprob += (token == kAnyEnd ? end_logit(logits) : logits[token]) - total;
      ++score.tokens;
    }
  }

  double end_logit(std::span<const float> logits) const {
    std::vector<float> ends;
    for (const Token token : engine_.info().end_tokens) {
      if (token >= 0 && token < std::ssize(logits)) ends.push_back(logits[token]);
    }
    return ends.empty() ? 0 : log_sum_exp(*engine_.cpu_path().floats, ends);
  }

  Sequence& sequence_;
  const Engine& engine_;
  std::span<const std::vector<Token>> continuations_;
  int prompt_;
  int max_rows_;          // of one continuation
  bool shares_rows_;      // neighbors that begin alike
  std::size_t next_ = 0;  // the first continuation that is not finished
  std::vector<Target> targets_;
  std::vector<Score> scores_;
};

}  // namespace

std::vector<Score> score_continuations(Conversation& conversation, std::span<const Token> prompt,
                                       std::span<const std::vector<Token>> continuations,
                                       const Progress& progress, int system_tokens) {
  Sequence& sequence = conversation.sequence;
  sequence.engine().require_full_logits("scoring");
  if (continuations.empty() || continuations.size() > kMaxContinuations) {
    fail(ErrorCode::kInvalidArgument, "one call scores from 1 to {} texts, not {}",
         with_commas(kMaxContinuations), with_commas(continuations.size()));
  }
  std::size_t longest = 0;
  for (const std::vector<Token>& tokens : continuations) {
    if (tokens.empty())
      fail(ErrorCode::kInvalidArgument, "text {} to score is empty", &tokens - continuations.data() + 1);
    const bool has_end = conversation.transcript && tokens.back() == kAnyEnd;
    sequence.engine().check_tokens(std::span(tokens).first(tokens.size() - (has_end ? 1 : 0)));
    longest = std::max(longest, tokens.size());
  }
  const auto length = static_cast<int>(prompt.size());
  conversation.begin_prompt(prompt, system_tokens, [&] { sequence.reserve(prompt.size() + longest); });
  conversation.has_unanswered_tokens = conversation.transcript.has_value();
  Result<std::vector<Score>> scores =
      guarded([&] { return Scorer(sequence, continuations, static_cast<int>(longest)).run(progress); });
  sequence.cache().end_reply();
  if (sequence.size() > length) sequence.replace(length, {});
  return unwrap(std::move(scores));
}

}  // namespace kinglet::runtime
