// A streamed reply. The app pulls events, so it decides when the model runs, and pauses it by not pulling.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

namespace runtime {
class Generation;
struct Access;
}  // namespace runtime

struct LogitBias {
  Token token = 0;
  float bias = 0;  // from -100, which all but forbids the token, to 100, which all but forces it
};

struct ReplyOptions {
  // See Sampling for these. Each that is unset comes from ModelInfo::sampling.
  std::optional<float> temperature{};
  std::optional<int> top_k{};
  std::optional<float> top_p{};
  std::optional<float> min_p{};
  std::optional<float> repetition_penalty{};
  std::optional<int> repetition_window{};
  std::optional<float> presence_penalty{};
  std::optional<float> frequency_penalty{};

  std::optional<std::uint64_t> seed{};  // none: different every time
  int max_tokens = 0;                   // capped at 100,000; 0: the context, or 8,192 if that is more
  std::vector<std::string> stop{};      // the reply ends just before the first of these
  // A JSON schema, which the text will match if the reply ends with kStop and calls no tool. Empty: any text.
  // It only constrains decoding, so say in the prompt what the fields mean.
  std::string schema{};
  ToolChoice tool_choice = ToolChoice::kAuto;  // among ChatOptions::tools
  // A rate limit in tokens per second, at least 0.01; next() and step() sleep in between. 0: no limit.
  float pace = 0;
  bool loop_guard = true;  // ends a reply that is stuck in unrequested repetition, with kRepetition
  // The most tokens of thinking, after which its closing marker is forced. None: no limit.
  std::optional<int> thinking_budget{};
  std::string tool_name{};  // the reply is exactly one call, of this tool. Empty: tool_choice decides.
  // In place of a schema: a regular expression, or a grammar in GBNF. The whole text matches it if the reply
  // ends with kStop. In a chat with tools, `tool_choice` must not be kAuto.
  std::string regex{};
  std::string grammar{};
  // Records each token's log-probability, with this many of the likeliest tokens, up to 20. None: no record.
  std::optional<int> logprobs{};
  std::vector<LogitBias> logit_bias{};  // added to the logits after the penalties
  // Keeps a schema or grammar from cutting a word where the tokenizer never would, as in "n", "egative".
  bool spelling_check = true;
};

// A token's natural log-probability under the model alone: before penalties, biases, masks and temperature.
struct Logprob {
  Token token = 0;
  float logprob = 0;
  std::string bytes{};         // its text, which need not be whole characters
  std::vector<Logprob> top{};  // for a sampled token: the likeliest in its place, best first

  bool operator==(const Logprob&) const = default;
};

// How likely the model finds one of several continuations of a prompt.
struct Score {
  double logprob = 0;      // the sum over its tokens
  double probability = 0;  // among the continuations that were scored together, which add up to 1
  int tokens = 0;
};

enum class FinishReason : int {
  kNone = 0,         // still running
  kStop = 1,         // an end token, a stop string, or the end of the JSON or grammar
  kLength = 2,       // max_tokens
  kContextFull = 3,  // SessionOptions::context, under CachePolicy::full()
  kCancelled = 4,
  kError = 5,       // see Reply::status()
  kRepetition = 6,  // ReplyOptions::loop_guard
};

struct Event {
  // Later versions may add kinds: ignore those that you do not know.
  enum class Kind : int {
    kProgress = 0,
    kText = 1,
    kEnd = 2,
    // More of the history was compressed in the KV cache. Sent once per reply, and again if its budget falls.
    kCompressed = 3,
    kThinking = 4,  // a reasoning model's thinking, before its text
    kToolCall = 5,  // after all text. Its arguments match the tool's schema.
  };

  Kind kind = Kind::kEnd;
  std::string_view text{};  // kText, kThinking: whole characters, valid until the next call on the reply
  double progress = 1;      // kProgress: the fraction of the prompt that is prefilled
  const ToolCall* call = nullptr;  // kToolCall: one of Reply::tool_calls()
};

struct ReplyStats {
  int prompt_tokens = 0;      // the whole prompt
  int reused_tokens = 0;      // the prefix that was already in this or another session's KV cache
  int decoded_tokens = 0;     // all but the reply's first, which prefill produces
  double prompt_seconds = 0;  // both times leave out the app's pauses, pacing and thermal throttling
  double decode_seconds = 0;
  int guessed_tokens = 0;   // draft tokens that were verified: see DraftOptions
  int accepted_tokens = 0;  // those accepted. Each saved a forward pass.
};

// Use a reply, and the chat or session that it came from, from one thread at a time. There are two
// exceptions: while one thread is in next(), step() or poll(), another may call cancel(), or destroy that
// chat or session, which also cancels. The reply itself must not be moved, assigned or destroyed meanwhile.
//
// A reply is also cancelled when it is destroyed, or when its chat or session is given other work. Until it
// has ended, it keeps their memory alive. Afterwards it holds only its results.
class Reply {
 public:
  Reply(Reply&& other) noexcept;
  Reply& operator=(Reply&& other) noexcept;
  ~Reply();

  // Runs the model until there is an event. The last event is kEnd; after it there is none.
  std::optional<Event> next() noexcept;
  void cancel() noexcept;

  // Batched decoding of several replies of one model: step() runs one forward pass for all of them, and
  // poll() is next() without running the model. Poll each reply until it is empty, then step again.
  static Result<void> step(std::span<Reply* const> replies) noexcept;
  std::optional<Event> poll() noexcept;

  FinishReason finish_reason() const noexcept;
  Result<void> status() const noexcept;                   // the cause of FinishReason::kError
  std::string_view text() const noexcept;                 // all kText events so far
  std::string_view thinking() const noexcept;             // all kThinking events so far
  std::span<const ToolCall> tool_calls() const noexcept;  // once it has ended, unless it was cancelled
  std::span<const Token> tokens() const noexcept;         // all that were sampled, the end token too
  std::span<const Logprob> logprobs() const noexcept;  // one for each of those, with ReplyOptions::logprobs
  const ReplyStats& stats() const noexcept;

 private:
  friend struct runtime::Access;
  explicit Reply(std::shared_ptr<runtime::Generation> generation) noexcept;

  std::shared_ptr<runtime::Generation> generation_;
};

}  // namespace kinglet
