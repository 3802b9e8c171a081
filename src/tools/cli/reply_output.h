// Runs a reply to its end and prints it: streamed as text, or afterwards as one JSON object.
#pragma once

#include <optional>
#include <span>

#include "base/function_ref.h"
#include "kinglet/cache.h"
#include "kinglet/chat.h"
#include "kinglet/model.h"
#include "kinglet/reply.h"

namespace kinglet::cli {

Candidate to_candidate(const Reply& reply);

// Ctrl-C cancels the reply and leaves interrupted() set. The caller must check the reply's status. A print
// error is returned once the reply has ended, not thrown, so that the turn can still be saved.
Result<void> print_reply(const Model& model, Reply& reply, bool json, FunctionRef<CacheStatus()> cache_status,
                         std::optional<bool> rebuilt = std::nullopt);

// Runs Chat::best_of(), calls `save`, and prints all of the candidates. Ctrl-C makes it fail.
Result<std::vector<Candidate>> print_best_of(const Model& model, Chat& chat,
                                             std::optional<std::string_view> text,
                                             const BestOfOptions& options, bool json,
                                             std::optional<bool> rebuilt, FunctionRef<void()> save);

// For one-shot commands: fails on an error, a cancellation, or unfinished JSON or tool calls.
void finish_single_reply(const Model& model, const Reply& reply, const ReplyOptions& options, bool json);

// The options for a reply to `history`. A required or named call applies only to the reply to the user: after
// a tool result it becomes kAuto, so that the model can answer in text.
ReplyOptions reply_options_for(std::span<const Message> history, ReplyOptions options);

// Fails if the reply ended inside its JSON or a tool call, or before a call that was required.
Result<void> check_finished(const Model& model, const Candidate& reply, const ReplyOptions& options);

}  // namespace kinglet::cli
