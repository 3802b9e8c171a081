// The token-level API: one sequence and its KV cache. A token is pending until the model has processed it.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/model.h"
#include "kinglet/reply.h"
#include "kinglet/result.h"
#include "kinglet/state.h"
#include "kinglet/types.h"

namespace kinglet {

namespace runtime {
class Conversation;
}  // namespace runtime

// Use a session from one thread at a time. A call that fails leaves it unchanged. On one CPU path, logits are
// bit-identical whatever the thread count and however the tokens were batched.
class Session {
 public:
  static Result<Session> create(const Model& model, const SessionOptions& options = {}) noexcept;

  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  // Appends tokens and runs the model on all that are pending. To end it early, another thread may set
  // `*cancel`, or destroy the session once the call is under way. If the KV cache was compressed meanwhile,
  // some of the earlier tokens may then be pending again.
  Result<void> feed(std::span<const Token> tokens, const std::atomic<bool>* cancel = nullptr) noexcept;
  // The logits for the next token. Empty while there are no tokens, or some are pending.
  std::span<const float> logits() const noexcept;
  // Keeps the first `length` tokens. The last of them is left pending, since its logits are gone. So are
  // earlier ones, if the KV cache must be prefilled again to remove the rest.
  Result<void> rewind(int length) noexcept;

  // Continues `prompt`, which replaces the session's tokens. The prefix that they share is not run again.
  Result<Reply> generate(std::span<const Token> prompt, const ReplyOptions& options = {}) noexcept;

  // Scores continuations of `prompt` in one batch. As in generate(), the prompt replaces the session's
  // tokens, even if `progress` then cancels the call. `progress` must not use the session.
  Result<std::vector<Score>> score(std::span<const Token> prompt,
                                   std::span<const std::vector<Token>> continuations,
                                   const Progress& progress = {}) noexcept;
  // The same for text, as Model::tokenize() reads it. Each continuation is tokenized with the prompt. Where
  // one changes the prompt's last tokens, all are scored from there.
  Result<std::vector<Score>> score(std::string_view prompt, const std::vector<std::string>& continuations,
                                   const Progress& progress = {}) noexcept;

  // Batching several sessions of one model: queue() appends tokens without running the model, and step() runs
  // one forward pass. The list may differ from step to step. Long prompts are prefilled in short chunks while
  // others are decoding, so step until pending() is 0.
  Result<void> queue(std::span<const Token> tokens) noexcept;
  static Result<void> step(std::span<Session* const> sessions) noexcept;
  int pending() const noexcept;

  std::span<const Token> tokens() const noexcept;  // including the pending ones
  int context() const noexcept;

  CacheStatus cache_status() const noexcept;
  Result<void> set_cache_budget(std::uint64_t bytes) noexcept;  // as in SessionOptions

  // As in Chat. If the adapters change, all tokens are pending again.
  Result<void> set_adapters(const std::vector<ScaledAdapter>& adapters) noexcept;

  // As in Chat. After Restored::rebuilt, a session has all of its tokens pending, and keeps its reply.
  // Restoring one that was saved with another tokenizer fails with ErrorCode::kWrongModel.
  Result<void> save(const std::filesystem::path& path) noexcept;
  Result<void> save(const StateWriter& write) noexcept;
  Result<Session> fork() noexcept;
  Result<Restored> restore(const std::filesystem::path& path) noexcept;
  Result<Restored> restore(const StateReader& read) noexcept;
  Result<Reply> resume() noexcept;

 private:
  explicit Session(std::shared_ptr<runtime::Conversation> conversation) noexcept;

  std::shared_ptr<runtime::Conversation> conversation_;
};

}  // namespace kinglet
