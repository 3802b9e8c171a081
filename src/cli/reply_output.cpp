#include "cli/reply_output.h"

#include "base/error.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "cli/report.h"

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
    default:
      return "stop";
  }
}

double rate(int tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

void print_json(const Reply& reply) {
  const ReplyStats& stats = reply.stats();
  Report()
      .add("text", reply.text())
      .add("ids", reply.tokens())
      .add("finish_reason", name_of(reply.finish_reason()))
      .add("prompt_tokens", stats.prompt_tokens)
      .add("reused_tokens", stats.reused_tokens)
      .add("prefill_tokens_per_s", rate(stats.prompt_tokens - stats.reused_tokens, stats.prompt_seconds))
      .add("decode_tokens_per_s", rate(stats.decoded_tokens, stats.decode_seconds))
      .print(true);
}

}  // namespace

void print_reply(Reply& reply, bool json) {
  const CatchInterrupts catching;
  ProgressBar bar("Reading the prompt");
  while (const std::optional<Event> event = reply.next()) {
    if (event->kind == Event::Kind::kProgress) {
      bar.show(event->progress);
    } else {
      bar.erase();
    }
    if (event->kind == Event::Kind::kText && !json) print(event->text);
    if (interrupted()) reply.cancel();
  }
  const bool failed = reply.finish_reason() == FinishReason::kError;
  if (json && !failed) print_json(reply);
  if (!json && !(failed && reply.text().empty())) print("\n");
}

void print_only_reply(Reply reply, bool json) {
  print_reply(reply, json);
  unwrap(reply.status());
  if (reply.finish_reason() == FinishReason::kCancelled) fail(ErrorCode::kCancelled, "interrupted");
  if (reply.finish_reason() == FinishReason::kContextFull && !json) {
    print_note("the reply was cut short because the context is full. A larger --context gives it more room.");
  }
}

}  // namespace kinglet::cli
