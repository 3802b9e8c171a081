// The public Session class: the token-level API, with no chat template.
#include "kinglet/session.h"

#include "runtime/access.h"
#include "runtime/generation.h"
#include "runtime/saving.h"
#include "runtime/scheduler.h"
#include "runtime/scoring.h"

namespace kinglet {

using runtime::Access;
using runtime::Conversation;
using runtime::live;
using runtime::Sequence;

Session::Session(std::shared_ptr<Conversation> conversation) noexcept
    : conversation_(std::move(conversation)) {}
Session::Session(Session&& other) noexcept = default;
Session::~Session() { Conversation::close(conversation_); }

Session& Session::operator=(Session&& other) noexcept {
  Conversation::close(std::exchange(conversation_, std::exchange(other.conversation_, nullptr)));
  return *this;
}

Result<Session> Session::create(const Model& model, const SessionOptions& options) noexcept {
  return guarded([&] { return Session(std::make_shared<Conversation>(Access::engine(model), options)); });
}

Result<void> Session::queue(std::span<const Token> tokens) noexcept {
  return guarded([&] {
    live(conversation_)->sequence.queue(tokens);
    conversation_->interrupt();
  });
}

Result<void> Session::feed(std::span<const Token> tokens, const std::atomic<bool>* cancel) noexcept {
  return guarded([&] {
    const std::shared_ptr<Conversation> conversation = live(conversation_);  // it may be closed meanwhile
    Sequence& sequence = conversation->sequence;
    const int length = sequence.size();
    const int done = sequence.pending() > 0 ? length - 1 : length;  // earlier tokens stay in the cache
    sequence.queue(tokens);
    conversation->interrupt();
    if (sequence.pending() == 0) sequence.cache().rebuild_if_overcompressed();
    if (runtime::Scheduler::run(sequence,
                                [&] { return conversation->closed || (cancel != nullptr && *cancel); }))
      return;
    sequence.cache().mark_reply(done);
    sequence.truncate(length, done);
    fail(ErrorCode::kCancelled, "feeding was cancelled");
  });
}

Result<void> Session::rewind(int length) noexcept {
  return guarded([&] {
    Sequence& sequence = live(conversation_)->sequence;
    if (length < 0 || length > sequence.size()) {
      fail(ErrorCode::kInvalidArgument, "cannot rewind to {} tokens: the session has {}", length,
           sequence.size());
    }
    conversation_->interrupt();
    if (length < sequence.size()) sequence.truncate(length, std::max(length - 1, 0));
  });
}

Result<Reply> Session::generate(std::span<const Token> prompt, const ReplyOptions& options) noexcept {
  return guarded([&] {
    return Access::reply(std::make_shared<runtime::Generation>(live(conversation_), prompt, options));
  });
}

Result<std::vector<Score>> Session::score(std::span<const Token> prompt,
                                          std::span<const std::vector<Token>> continuations,
                                          const Progress& progress) noexcept {
  return guarded(
      [&] { return runtime::score_continuations(*live(conversation_), prompt, continuations, progress); });
}

Result<std::vector<Score>> Session::score(std::string_view prompt,
                                          const std::vector<std::string>& continuations,
                                          const Progress& progress) noexcept {
  return guarded([&] {
    const text::Tokenizer& tokenizer = live(conversation_)->sequence.engine().tokenizer();
    const std::vector<Token> whole = tokenizer.encode(prompt);
    auto shared = static_cast<int>(whole.size());
    // Only the part that differs is kept of each, since the prompt may be long.
    std::vector<std::vector<Token>> lists;
    std::vector<int> starts;
    for (const std::string& continuation : continuations) {
      const std::vector<Token> joined = tokenizer.encode(std::string(prompt) + continuation);
      starts.push_back(runtime::shared_prefix(whole, joined));
      lists.emplace_back(joined.begin() + starts.back(), joined.end());
      shared = std::min(shared, starts.back());
    }
    for (std::size_t index = 0; index < lists.size(); ++index) {
      if (!lists[index].empty())
        lists[index].insert(lists[index].begin(), whole.begin() + shared, whole.begin() + starts[index]);
    }
    return runtime::score_continuations(*conversation_, std::span(whole).first(shared), lists, progress);
  });
}

Result<void> Session::step(std::span<Session* const> sessions) noexcept {
  return guarded([&] {
    runtime::Scheduler::step(sessions.size(), [&](std::size_t index) {
      Sequence& sequence = live(runtime::handle_at(sessions, index).conversation_)->sequence;
      sequence.cache().set_top_logits_only(false);  // for a reply that this step interrupts
      return &sequence;
    });
    for (const Session* session : sessions) session->conversation_->interrupt();
  });
}

std::span<const float> Session::logits() const noexcept {
  return conversation_ ? conversation_->sequence.logits() : std::span<const float>();
}
std::span<const Token> Session::tokens() const noexcept {
  return conversation_ ? conversation_->sequence.tokens() : std::span<const Token>();
}
int Session::pending() const noexcept { return conversation_ ? conversation_->sequence.pending() : 0; }
int Session::context() const noexcept { return conversation_ ? conversation_->sequence.context() : 0; }

CacheStatus Session::cache_status() const noexcept {
  return conversation_ ? conversation_->sequence.cache().status() : CacheStatus();
}

Result<void> Session::set_cache_budget(std::uint64_t bytes) noexcept {
  return guarded([&] { live(conversation_)->sequence.cache().set_budget(bytes); });
}

Result<void> Session::set_adapters(const std::vector<ScaledAdapter>& adapters) noexcept {
  return guarded([&] {
    if (live(conversation_)->sequence.set_adapters(adapters)) conversation_->interrupt();
  });
}

Result<void> Session::save(const std::filesystem::path& path) noexcept {
  return guarded([&] { runtime::save(*live(conversation_), path); });
}

Result<void> Session::save(const StateWriter& write) noexcept {
  return guarded([&] { runtime::save(*live(conversation_), write); });
}

Result<Restored> Session::restore(const std::filesystem::path& path) noexcept {
  return guarded([&] { return runtime::restore(*live(conversation_), path); });
}

Result<Restored> Session::restore(const StateReader& read) noexcept {
  return guarded([&] { return runtime::restore(*live(conversation_), read); });
}

Result<Session> Session::fork() noexcept {
  return guarded([&] {
    live(conversation_)->end_cancelled_reply();
    return Session(std::make_shared<Conversation>(*conversation_));
  });
}

Result<Reply> Session::resume() noexcept {
  return guarded([&] { return Access::reply(std::make_shared<runtime::Generation>(live(conversation_))); });
}

}  // namespace kinglet
