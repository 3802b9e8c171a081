// The message-level API: a history, the model's chat template, and a KV cache that is reused between turns.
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
  std::optional<bool> thinking{};  // for a template with a thinking switch; none: its default
};

struct BestOfOptions {
  int count = 4;                        // at most 64
  std::optional<RewardModel> reward{};  // none: every score is 0, for the user to pick
  ReplyOptions reply{};                 // each candidate's seed is derived from this seed
};

struct Candidate {
  Message message;
  float score = 0;
  FinishReason finish_reason = FinishReason::kNone;
  std::vector<Token> tokens{};
  ReplyStats stats{};  // the times are the whole batch's, up to this candidate's end
  std::vector<Logprob> logprobs{};
};

// Use a chat from one thread at a time. A call that fails leaves it unchanged.
//
// When a reply ends or is cancelled, the text that it streamed is added to the history. A reply that is
// cancelled or fails before any text changes nothing, and the message given to send() is not kept.
class Chat {
 public:
  static Result<Chat> create(const Model& model, const ChatOptions& options = {}) noexcept;

  Chat(Chat&& other) noexcept;
  Chat& operator=(Chat&& other) noexcept;
  ~Chat();

  // Answers a new message from the user.
  Result<Reply> send(std::string_view text, const ReplyOptions& options = {}) noexcept;
  // Answers the current history, without adding a message.
  Result<Reply> respond(const ReplyOptions& options = {}) noexcept;
  // These two need a history that ends with an assistant message. They replace it, or continue it.
  Result<Reply> regenerate(const ReplyOptions& options = {}) noexcept;
  Result<Reply> continue_reply(const ReplyOptions& options = {}) noexcept;

  // Best-of-N: prefills the prompt once, samples several replies in one batch, and returns them best first.
  // `text`, if given, and the best reply are added to the history. Candidates share the prompt's KV cache,
  // and those that do not fit ModelOptions::memory run afterwards, so this needs no more memory than send().
  // A running reply is cancelled even if this then fails, and `progress` must not use the chat.
  Result<std::vector<Candidate>> best_of(std::optional<std::string_view> text,
                                         const BestOfOptions& options = {},
                                         const Progress& progress = {}) noexcept;
  // Replaces the last message, which must be the assistant's, with another candidate.
  Result<void> keep(const Message& reply) noexcept;

  // Scores each of `replies`, with the end of the turn, as the whole answer to `text` or, without it, to the
  // history. They run as one batch after the prompt. The history is unchanged, but a running reply is
  // cancelled, even if this then fails. `progress` must not use the chat.
  Result<std::vector<Score>> score(std::optional<std::string_view> text,
                                   const std::vector<std::string>& replies,
                                   const Progress& progress = {}) noexcept;

  // Includes the system message. Valid until the next call on the chat, or the end of its reply.
  std::span<const Message> messages() const noexcept;
  // Replaces the history. KV cache entries that do not match the new messages are erased at once.
  Result<void> set_messages(std::vector<Message> messages) noexcept;

  // The length in tokens of the prompt that would ask for a reply to these messages.
  Result<int> count_tokens(std::span<const Message> messages) const noexcept;
  int context() const noexcept;

  CacheStatus cache_status() const noexcept;
  Result<void> set_cache_budget(std::uint64_t bytes) noexcept;  // as in SessionOptions

  // Replaces SessionOptions::adapters. Unless their weights, scales and order are the same as before, a
  // running reply is cancelled, and the next one prefills the history again.
  Result<void> set_adapters(const std::vector<ScaledAdapter>& adapters) noexcept;

  // Saving and forking include a running reply, and do not interrupt it. `path` is replaced atomically. A
  // fork whose KV cache does not fit in memory is prefilled when it is first used.
  Result<void> save(const std::filesystem::path& path) noexcept;
  Result<void> save(const StateWriter& write) noexcept;
  Result<Chat> fork() noexcept;
  // Replaces the messages and the KV cache, and keeps this chat's options, tools and adapters. If the result
  // is Restored::rebuilt, the saved reply is treated as cancelled.
  Result<Restored> restore(const std::filesystem::path& path) noexcept;
  Result<Restored> restore(const StateReader& read) noexcept;
  // Resumes the running reply that restore() or fork() carried over. Any other work cancels that reply.
  Result<Reply> resume() noexcept;

 private:
  friend struct runtime::Access;
  explicit Chat(std::shared_ptr<runtime::Conversation> conversation) noexcept;

  std::shared_ptr<runtime::Conversation> conversation_;
};

}  // namespace kinglet
