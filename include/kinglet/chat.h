// The message level: a history, the model's chat template, and a session that reuses what is unchanged.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/model.h"
#include "kinglet/reply.h"
#include "kinglet/result.h"
#include "kinglet/reward.h"
#include "kinglet/state.h"
#include "kinglet/types.h"

namespace kinglet {

namespace runtime {
class Conversation;
}  // namespace runtime

struct ChatOptions {
  std::optional<std::string> system{};  // none: the template's own, if it has one
  SessionOptions session{};
  std::vector<Tool> tools{};
  std::optional<bool> thinking{};  // for a template that has such a switch; none: its own choice
};

struct BestOfOptions {
  int count = 4;                        // at most 64
  std::optional<RewardModel> reward{};  // none: every score is 0, for the user to pick
  ReplyOptions reply{};                 // each candidate's seed follows from this one
};

struct Candidate {
  Message message;
  float score = 0;
  FinishReason finish_reason = FinishReason::kNone;
  std::vector<Token> tokens{};
  ReplyStats stats{};  // its times are the whole batch's, until it ended
};

// Use it from one thread at a time. A call that fails leaves it as it was.
//
// The history changes when a reply ends or is cancelled: it gains the text that was streamed. A reply
// that is cancelled or fails before any text changes nothing, and the message given to send() is not kept.
class Chat {
 public:
  static Result<Chat> create(const Model& model, const ChatOptions& options = {}) noexcept;

  Chat(Chat&& other) noexcept;
  Chat& operator=(Chat&& other) noexcept;
  ~Chat();

  // Answers a new message from the user.
  Result<Reply> send(std::string_view text, const ReplyOptions& options = {}) noexcept;
  // Answers the history as it stands.
  Result<Reply> respond(const ReplyOptions& options = {}) noexcept;
  // These two need a history that ends with an assistant message. They replace it, or write on from its end.
  Result<Reply> regenerate(const ReplyOptions& options = {}) noexcept;
  Result<Reply> continue_reply(const ReplyOptions& options = {}) noexcept;

  // Reads the prompt once, samples several replies in one batch, and returns them with the best first. The
  // history gains `text`, if there is one, and the best. They share the prompt's KV cache, and those for
  // which ModelOptions::memory has no room run afterwards, so it needs no more memory than send(). A running
  // reply is cancelled even if this then fails, and `progress` must not use the chat.
  Result<std::vector<Candidate>> best_of(std::optional<std::string_view> text,
                                         const BestOfOptions& options = {},
                                         const Progress& progress = {}) noexcept;
  // Puts another candidate in place of the last message, which must be the assistant's.
  Result<void> keep(const Message& reply) noexcept;

  // With the system message. Valid until the next call on the chat, or the end of its reply.
  std::span<const Message> messages() const noexcept;
  // The cache forgets at once whatever does not match the new messages.
  Result<void> set_messages(std::vector<Message> messages) noexcept;

  // The length of the prompt that would ask for a reply to these messages.
  Result<int> count_tokens(std::span<const Message> messages) const noexcept;
  int context() const noexcept;

  CacheStatus cache_status() const noexcept;
  Result<void> set_cache_budget(std::uint64_t bytes) noexcept;  // as in SessionOptions

  // Replaces SessionOptions::adapters. Unless their numbers, scales and order are the same as before, a
  // running reply is cancelled, and the next one reads the history again.
  Result<void> set_adapters(const std::vector<ScaledAdapter>& adapters) noexcept;

  // Saving and forking take a running reply along, and do not interrupt it. `path` is replaced only once the
  // new file is whole. A fork for whose KV cache there is no room is prefilled when it is first used.
  Result<void> save(const std::filesystem::path& path) noexcept;
  Result<void> save(const StateWriter& write) noexcept;
  Result<Chat> fork() noexcept;
  // Replaces the messages and the cache, and keeps this chat's options, tools and adapters. A chat that is
  // rebuilt treats the saved reply as cancelled.
  Result<Restored> restore(const std::filesystem::path& path) noexcept;
  Result<Restored> restore(const StateReader& read) noexcept;
  // Goes on with the reply that came along with restore() or fork(). Any other work cancels that reply.
  Result<Reply> resume() noexcept;

 private:
  friend struct runtime::Access;
  explicit Chat(std::shared_ptr<runtime::Conversation> conversation) noexcept;

  std::shared_ptr<runtime::Conversation> conversation_;
};

}  // namespace kinglet
