// What a Session or a Chat shares with its reply, which may outlive it.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "runtime/sequence.h"
#include "text/chat_template.h"

namespace kinglet::runtime {

class Generation;

class Conversation {
 public:
  Conversation(std::shared_ptr<Engine> engine, const SessionOptions& options)
      : sequence(std::move(engine), options) {}

  // Cancels the reply that is running, if any, to make way for other work.
  void interrupt() noexcept;

  // Its owner is gone. Any thread may do this.
  static void close(const std::shared_ptr<Conversation>& conversation) noexcept {
    if (conversation) conversation->closed = true;
  }

  Sequence sequence;
  Generation* running = nullptr;
  std::atomic<bool> closed = false;

  // For a Chat only.
  std::optional<text::ChatTemplate> chat_template;
  std::vector<Message> messages;
};

}  // namespace kinglet::runtime
