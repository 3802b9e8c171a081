#include "tools/cli/chat_turn.h"

#include "base/error.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "text/grammar/grammar.h"

namespace kinglet::cli {
namespace {

// The library drops a truncated tool call from the message, so it shows only in the raw tokens.
bool ends_inside_a_call(const Model& model, const Candidate& reply) {
  std::string raw_text;
  for (const Token token : reply.tokens) raw_text += runtime::Access::engine(model)->tokenizer().bytes(token);
  const auto count = [](std::string_view text) {
    std::size_t found = 0;
    for (std::size_t at = 0; (at = text.find(text::grammar::kCallOpener, at)) != text.npos; ++at) ++found;
    return found;
  };
  std::size_t parsed = count(reply.message.content) + count(reply.message.thinking);
  for (const ToolCall& call : reply.message.tool_calls) parsed += 1 + count(call.arguments);
  return count(raw_text) > parsed;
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

ReplyOptions reply_options_for(std::span<const Message> history, ReplyOptions options) {
  if (options.tool_choice == ToolChoice::kRequired && !history.empty() && history.back().role == "tool")
    options.tool_choice = ToolChoice::kAuto;
  return options;
}

Result<void> check_finished(const Model& model, const Candidate& reply, const ReplyOptions& options) {
  return guarded([&] {
    const char* cause = truncation_cause(reply.finish_reason);
    if (cause == nullptr) return;
    const bool has_call = !reply.message.tool_calls.empty();
    if (ends_inside_a_call(model, reply) || (options.tool_choice == ToolChoice::kRequired && !has_call))
      fail(ErrorCode::kTooLarge, "the tool call is unfinished because {}", cause);
    if (!options.schema.empty() && !has_call)
      fail(ErrorCode::kTooLarge, "the JSON is unfinished because {}", cause);
  });
}

}  // namespace kinglet::cli
