#include "tools/cli/reply_output.h"

#include "base/error.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

std::string_view name_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::kLength:
      return "length";
    case FinishReason::kContextFull:
      return "context_full";
    case FinishReason::kCancelled:
      return "cancelled";
    case FinishReason::kRepetition:
      return "repetition";
    default:
      return "stop";
  }
}

double tokens_per_second(int tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

Work work_since(const Traffic& before, const Model& model) {
  const Traffic now = model.traffic();
  return now.prompt.since(before.prompt).total() += now.decoding.since(before.decoding).total();
}

Json json_of(const ToolCall& call) {
  return {{"name", call.name}, {"arguments", Json::parse(call.arguments)}, {"id", call.id}};
}

Json json_of(std::span<const Logprob> logprobs, bool has_top = true) {
  Json list = Json::array();
  for (const Logprob& entry : logprobs) {
    list.push_back({{"id", entry.token}, {"text", entry.bytes}, {"logprob", entry.logprob}});
    if (has_top) list.back()["top"] = json_of(entry.top, false);
  }
  return list;
}

// On standard error, one line for each token.
void print_logprobs(std::span<const Logprob> logprobs) {
  const auto cell = [](const Logprob& entry) {
    return fmt::format("{:7.3f} {:<14}", entry.logprob,
                       Json(entry.bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
  };
  for (const Logprob& entry : logprobs) {
    std::string line = cell(entry) + (entry.top.empty() ? "" : " |");
    for (const Logprob& other : entry.top) line += " " + cell(other);
    print_stderr(line.substr(0, line.find_last_not_of(' ') + 1) + "\n");
  }
}

Report describe(const Candidate& reply) {
  Json calls = Json::array();
  for (const ToolCall& call : reply.message.tool_calls) calls.push_back(json_of(call));
  Report report;
  report.add("text", reply.message.content)
      .add("thinking", reply.message.thinking)
      .add("tool_calls", calls)
      .add("ids", reply.tokens)
      .add("finish_reason", name_of(reply.finish_reason));
  if (!reply.logprobs.empty()) report.add("logprobs", json_of(reply.logprobs));
  return report;
}

Report describe(const Candidate& reply, const Work& work, const CacheStatus& cache,
                std::optional<bool> rebuilt) {
  const ReplyStats& stats = reply.stats;
  Report report = describe(reply);
  report.add("prompt_tokens", stats.prompt_tokens)
      .add("reused_tokens", stats.reused_tokens)
      .add("prefill_tokens_per_s",
           tokens_per_second(stats.prompt_tokens - stats.reused_tokens, stats.prompt_seconds))
      .add("decode_tokens_per_s", tokens_per_second(stats.decoded_tokens, stats.decode_seconds))
      .add("guessed_tokens", stats.guessed_tokens)
      .add("accepted_tokens", stats.accepted_tokens)
      .add("bytes_read", work.bytes)
      .add("operations", work.operations)
      .add("cache_bytes", cache.bytes)
      .add("compressed", cache.compressed);
  if (rebuilt) report.add("rebuilt", *rebuilt);
  return report;
}

void note_compression() {
  print_note("the KV cache is full, so older history is compressed and may be recalled less well.");
}

void note_loop(FinishReason reason) {
  if (reason == FinishReason::kRepetition)
    print_note("the reply was ended because it kept repeating itself. With --no-loop-guard it would go on.");
}

void note_full_context(FinishReason reason) {
  if (reason == FinishReason::kContextFull)
    print_note(
        "the reply was cut short because the context is full. With --cache-policy tiered it would go on.");
}

// Thinking goes to standard error, so that a pipe gets the reply alone.
class EventPrinter {
 public:
  void show(const Event& event) {
    const bool is_thinking = event.kind == Event::Kind::kThinking;
    if (std::exchange(was_thinking_, is_thinking) && !is_thinking) print_stderr("\n");
    if (is_thinking) print_stderr(event.text);
    if (event.kind == Event::Kind::kText) write(event.text);
    if (event.kind == Event::Kind::kToolCall) write((is_mid_line_ ? "\n" : "") + json_of(*event.call).dump());
  }

 private:
  void write(std::string_view text) {
    print(text);
    is_mid_line_ = !text.ends_with('\n');
  }

  bool was_thinking_ = false;
  bool is_mid_line_ = false;
};

// The library drops a truncated tool call from the message, so it shows only in the raw tokens.
bool ends_inside_a_call(const Model& model, const Candidate& reply) {
  std::string raw_text;
  for (const Token token : reply.tokens) raw_text += runtime::Access::engine(model)->tokenizer().bytes(token);
  const std::string_view opener = runtime::Access::engine(model)->chat_format().calls->opener;
  const auto count = [&](std::string_view text) {
    std::size_t found = 0;
    for (std::size_t at = 0; (at = text.find(opener, at)) != text.npos; ++at) ++found;
    return found;
  };
  std::size_t parsed = count(reply.message.content) + count(reply.message.thinking);
  for (const ToolCall& call : reply.message.tool_calls) parsed += 1 + count(call.arguments);
  return count(raw_text) > parsed;
}

bool has_text_grammar(const ReplyOptions& options) {
  return !options.regex.empty() || !options.grammar.empty();
}

const char* truncation_cause(FinishReason reason) {
  switch (reason) {
    case FinishReason::kLength:
      return "the reply reached its limit. Raise --max-tokens.";
    case FinishReason::kContextFull:
      return "the context is full. Raise --context, or use --cache-policy tiered.";
    case FinishReason::kRepetition:
      return "the reply kept repeating itself. Try again, or bound its length in the schema.";
    default:
      return nullptr;
  }
}

}  // namespace

Candidate to_candidate(const Reply& reply) {
  return {{"assistant",
           std::string(reply.text()),
           std::string(reply.thinking()),
           {reply.tool_calls().begin(), reply.tool_calls().end()}},
          0,
          reply.finish_reason(),
          {reply.tokens().begin(), reply.tokens().end()},
          reply.stats(),
          {reply.logprobs().begin(), reply.logprobs().end()}};
}

Result<void> print_reply(const Model& model, Reply& reply, bool json, FunctionRef<CacheStatus()> cache_status,
                         std::optional<bool> rebuilt) {
  const CatchInterrupts interrupt_guard;
  const CancelOnInterrupt cancel_guard(reply);
  ProgressBar bar("Processing the prompt");
  const Traffic before = model.traffic();
  EventPrinter printer;
  Result<void> printed;
  const auto try_print = [&](FunctionRef<void()> write) {
    if (printed) printed = guarded(write);
  };
  bool compressed = false;
  while (const std::optional<Event> event = reply.next()) {
    if (event->kind == Event::Kind::kProgress) {
      bar.show(event->progress);
    } else {
      bar.erase();
    }
    if (!json) try_print([&] { printer.show(*event); });
    compressed = compressed || event->kind == Event::Kind::kCompressed;
    if (interrupted()) reply.cancel();
  }
  const bool failed = reply.finish_reason() == FinishReason::kError;
  try_print([&] {
    if (json && !failed)
      describe(to_candidate(reply), work_since(before, model), cache_status(), rebuilt).print(true);
    if (!json && !(failed && reply.text().empty())) print("\n");
    if (!json) print_logprobs(reply.logprobs());
  });
  // Notes come last, so that they do not interrupt the streamed text.
  if (!json) note_loop(reply.finish_reason());
  if (compressed) note_compression();
  return printed;
}

Result<std::vector<Candidate>> print_best_of(const Model& model, Chat& chat,
                                             std::optional<std::string_view> text,
                                             const BestOfOptions& options, bool json,
                                             std::optional<bool> rebuilt, FunctionRef<void()> save) {
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Sampling");
  const Traffic before = model.traffic();
  Result<std::vector<Candidate>> candidates = chat.best_of(text, options, bar.callback());
  bar.erase();
  if (!candidates) return candidates;
  save();
  std::vector<Json> objects;
  for (const Candidate& candidate : *candidates) {
    objects.push_back(describe(candidate).add("score", candidate.score).json());
    if (json) continue;
    const std::string score = options.reward ? fmt::format(", score {:.2f}", candidate.score) : "";
    print(fmt::format("{}[{}{}]\n{}\n", objects.size() > 1 ? "\n" : "", objects.size(), score,
                      candidate.message.content));
    for (const ToolCall& call : candidate.message.tool_calls) print(json_of(call).dump() + "\n");
    print_logprobs(candidate.logprobs);
    note_loop(candidate.finish_reason);
    note_full_context(candidate.finish_reason);
  }
  if (json)
    describe(candidates->front(), work_since(before, model), chat.cache_status(), rebuilt)
        .add("candidates", objects)
        .print(true);
  if (chat.cache_status().compressed) note_compression();
  return candidates;
}

void finish_single_reply(const Model& model, const Reply& reply, const ReplyOptions& options, bool json) {
  unwrap(reply.status());
  if (reply.finish_reason() == FinishReason::kCancelled) fail(ErrorCode::kCancelled, "interrupted");
  unwrap(check_finished(model, to_candidate(reply), options));
  if (!json) note_full_context(reply.finish_reason());
}

ReplyOptions reply_options_for(std::span<const Message> history, ReplyOptions options) {
  if (history.empty() || history.back().role != "tool") return options;
  if (options.tool_choice == ToolChoice::kRequired) options.tool_choice = ToolChoice::kAuto;
  if (has_text_grammar(options)) options.tool_choice = ToolChoice::kNone;
  options.tool_name.clear();
  return options;
}

Result<void> check_finished(const Model& model, const Candidate& reply, const ReplyOptions& options) {
  return guarded([&] {
    const char* cause = truncation_cause(reply.finish_reason);
    if (cause == nullptr) return;
    const bool has_call = !reply.message.tool_calls.empty();
    const bool must_call = options.tool_choice == ToolChoice::kRequired || !options.tool_name.empty();
    if (ends_inside_a_call(model, reply) || (must_call && !has_call))
      fail(ErrorCode::kTooLarge, "the tool call is unfinished because {}", cause);
    if (!options.schema.empty() && !has_call)
      fail(ErrorCode::kTooLarge, "the JSON is unfinished because {}", cause);
    if (has_text_grammar(options) && !has_call)
      fail(ErrorCode::kTooLarge, "the text is unfinished because {}", cause);
  });
}

}  // namespace kinglet::cli
