// The public Reply class: a thin wrapper of Generation.
#include "kinglet/reply.h"

#include "runtime/access.h"
#include "runtime/generation.h"

namespace kinglet {

using runtime::Generation;
using runtime::live;

Reply::Reply(std::shared_ptr<Generation> generation) noexcept : generation_(std::move(generation)) {}
Reply::Reply(Reply&& other) noexcept = default;
Reply& Reply::operator=(Reply&& other) noexcept = default;
Reply::~Reply() = default;

std::optional<Event> Reply::next() noexcept { return generation_ ? generation_->next() : std::nullopt; }
std::optional<Event> Reply::poll() noexcept { return generation_ ? generation_->poll() : std::nullopt; }

void Reply::cancel() noexcept {
  if (generation_) generation_->cancel();
}

Result<void> Reply::step(std::span<Reply* const> replies) noexcept {
  return guarded([&] {
    Generation::step(replies.size(), [&](std::size_t index) -> Generation& {
      return *live(runtime::handle_at(replies, index).generation_);
    });
  });
}

Result<void> Reply::status() const noexcept {
  return guarded([&] { unwrap(live(generation_)->status()); });
}

FinishReason Reply::finish_reason() const noexcept {
  return generation_ ? generation_->finish_reason() : FinishReason::kError;
}
std::string_view Reply::text() const noexcept {
  return generation_ ? generation_->text() : std::string_view();
}
std::string_view Reply::thinking() const noexcept {
  return generation_ ? generation_->thinking() : std::string_view();
}
std::span<const ToolCall> Reply::tool_calls() const noexcept {
  return generation_ ? generation_->calls() : std::span<const ToolCall>();
}
std::span<const Token> Reply::tokens() const noexcept {
  return generation_ ? generation_->tokens() : std::span<const Token>();
}
std::span<const Logprob> Reply::logprobs() const noexcept {
  return generation_ ? generation_->logprobs() : std::span<const Logprob>();
}

const ReplyStats& Reply::stats() const noexcept {
  static constexpr ReplyStats kNone;
  return generation_ ? generation_->stats() : kNone;
}

}  // namespace kinglet
