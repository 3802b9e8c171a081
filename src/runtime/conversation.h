// What a Session or a Chat shares with its reply, which may outlive it.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "kinglet/reply.h"
#include "runtime/speculator.h"
#include "runtime/transcript.h"

namespace kinglet::runtime {

class Generation;

// A reply between two passes. Its tokens are those of the sequence that follow the prompt.
struct PausedReply {
  ReplyOptions options;  // with the sampling, seed and max_tokens that it really has
  ReplyStats stats;
  std::string shown;    // the text that events have carried
  HistoryEdit history;  // a chat's, ending with the assistant message that the text will join
  std::string shown_thinking{};
  std::vector<Tool> tools{};

  // For a chat: `history` with what was shown.
  HistoryEdit history_if_cancelled() && {
    history.added.back().content += shown;
    history.added.back().thinking += shown_thinking;
    return std::move(history);
  }
};

class Conversation {
 public:
  Conversation(const std::shared_ptr<Engine>& engine, const SessionOptions& options)
      : sequence(engine, options) {}
  Conversation(const std::shared_ptr<Engine>& engine, const SessionOptions& options, Transcript opening);
  Conversation(const Conversation& original);  // a fork
  // A chat that shares the KV cache of `trunk`, for up to `tokens` more: see Sequence.
  Conversation(const Conversation& trunk, int tokens)
      : transcript(trunk.transcript), sequence(trunk.sequence, tokens) {}
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation() = default;

  // Cancels the reply that is running or paused, if any, to make way for other work.
  void interrupt() noexcept;
  void end_cancelled_reply() const noexcept;
  // The reply that is running or paused, as one that could be resumed.
  std::optional<PausedReply> reply_so_far() const;

  // For a chat. What its messages would be if the reply were cancelled now.
  HistoryEdit history_so_far() const;
  // Replaces its messages, and forgets all tokens that the new ones do not begin with.
  void set_messages(std::vector<Message> messages);
  void drop_unanswered_tokens();

  // Its owner is gone. Any thread may do this.
  static void close(const std::shared_ptr<Conversation>& conversation) noexcept {
    if (conversation) conversation->closed = true;
  }

  // A fork makes these two first, so that other sessions are evicted only when nothing else can fail.
  std::optional<Transcript> transcript;  // a Chat's
  std::optional<PausedReply> paused;     // it came along with a fork or a restore

  Sequence sequence;
  Speculator speculator;
  Generation* running = nullptr;
  bool has_unanswered_tokens = false;  // of a message that the transcript did not keep
  std::atomic<bool> closed = false;
};

}  // namespace kinglet::runtime
