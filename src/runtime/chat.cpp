// The public Chat class. A request builds a HistoryEdit, which reaches the transcript when its reply ends.
#include "kinglet/chat.h"

#include "runtime/access.h"
#include "runtime/best_of.h"
#include "runtime/generation.h"
#include "runtime/saving.h"
#include "runtime/scoring.h"

namespace kinglet {
namespace {

using runtime::Access;
using runtime::Conversation;
using runtime::HistoryEdit;
using runtime::live;
using Ending = text::ChatTemplate::Ending;

// The current history, with its last message, which must be the assistant's, in `added`.
HistoryEdit history_with_reply(const Conversation& conversation) {
  HistoryEdit history = conversation.history_so_far();
  if (history.added.empty() && history.kept > 0)
    history.added.push_back(conversation.transcript->messages()[--history.kept]);
  if (history.added.empty() || history.added.back().role != "assistant") {
    fail(ErrorCode::kInvalidArgument, "the chat does not end with an assistant message");
  }
  return history;
}

// A running reply is cancelled only once the new one is known to be valid.
Reply start_reply(const std::shared_ptr<Conversation>& conversation, HistoryEdit history, Ending ending,
                  const ReplyOptions& options) {
  runtime::Prompt prompt = conversation->transcript->prompt(history, ending);
  if (ending == Ending::kGenerationPrompt) history.added.push_back({"assistant", ""});
  auto generation = std::make_shared<runtime::Generation>(conversation, prompt.encoded.ids, options,
                                                          std::move(history), prompt.system_tokens);
  conversation->transcript->set_last_prompt(std::move(prompt));
  return Access::reply(std::move(generation));
}

}  // namespace

Chat::Chat(std::shared_ptr<Conversation> conversation) noexcept : conversation_(std::move(conversation)) {}
Chat::Chat(Chat&& other) noexcept = default;
Chat::~Chat() { Conversation::close(conversation_); }

Chat& Chat::operator=(Chat&& other) noexcept {
  Conversation::close(std::exchange(conversation_, std::exchange(other.conversation_, nullptr)));
  return *this;
}

Result<Chat> Chat::create(const Model& model, const ChatOptions& options) noexcept {
  return guarded([&] {
    const std::shared_ptr<runtime::Engine>& engine = Access::engine(model);
    runtime::Transcript transcript(*engine, options.tools, options.thinking);
    if (options.system) transcript.replace({{"system", *options.system}});
    runtime::check_messages(transcript.messages());
    return Chat(std::make_shared<Conversation>(engine, options.session, std::move(transcript)));
  });
}

Result<Reply> Chat::send(std::string_view text, const ReplyOptions& options) noexcept {
  return guarded([&] {
    HistoryEdit history = live(conversation_)->history_so_far();
    history.added.push_back({"user", std::string(text)});
    return start_reply(conversation_, std::move(history), Ending::kGenerationPrompt, options);
  });
}

Result<Reply> Chat::respond(const ReplyOptions& options) noexcept {
  return guarded([&] {
    return start_reply(conversation_, live(conversation_)->history_so_far(), Ending::kGenerationPrompt,
                       options);
  });
}

Result<Reply> Chat::regenerate(const ReplyOptions& options) noexcept {
  return guarded([&] {
    HistoryEdit history = history_with_reply(*live(conversation_));
    history.added.pop_back();
    return start_reply(conversation_, std::move(history), Ending::kGenerationPrompt, options);
  });
}

Result<Reply> Chat::continue_reply(const ReplyOptions& options) noexcept {
  return guarded([&] {
    HistoryEdit history = history_with_reply(*live(conversation_));
    if (!history.added.back().tool_calls.empty())
      fail(ErrorCode::kInvalidArgument, "the last message calls a tool, so its result must come next");
    if (history.added.back().content.empty() && !history.added.back().thinking.empty() &&
        !conversation_->sequence.engine().thinking_tokens())
      fail(ErrorCode::kInvalidArgument,
           "the last message ends in its thinking, but this model does not think");
    return start_reply(conversation_, std::move(history), Ending::kContinueLast, options);
  });
}

Result<std::vector<Candidate>> Chat::best_of(std::optional<std::string_view> text,
                                             const BestOfOptions& options,
                                             const Progress& progress) noexcept {
  return guarded([&] {
    HistoryEdit history = live(conversation_)->history_so_far();
    if (text) history.added.push_back({"user", std::string(*text)});
    return runtime::best_of(conversation_, std::move(history), options, progress);
  });
}

Result<std::vector<Score>> Chat::score(std::optional<std::string_view> text,
                                       const std::vector<std::string>& replies,
                                       const Progress& progress) noexcept {
  return guarded([&] {
    HistoryEdit history = live(conversation_)->history_so_far();
    if (text) history.added.push_back({"user", std::string(*text)});
    runtime::Prompt prompt = conversation_->transcript->prompt(history, Ending::kGenerationPrompt);
    const runtime::Engine& engine = conversation_->sequence.engine();
    const bool ends_with_token = engine.turn_end_texts().empty() && !engine.info().end_tokens.empty();
    std::vector<std::vector<Token>> continuations;
    for (const std::string& reply : replies) {
      std::vector<Token>& tokens = continuations.emplace_back(engine.tokenizer().words(reply).ids);
      if (ends_with_token && !tokens.empty()) tokens.push_back(runtime::kAnyEnd);
    }
    std::vector<Score> scores = runtime::score_continuations(*conversation_, prompt.encoded.ids,
                                                             continuations, progress, prompt.system_tokens);
    conversation_->transcript->set_last_prompt(std::move(prompt));
    return scores;
  });
}

Result<void> Chat::keep(const Message& reply) noexcept {
  return guarded([&] {
    const HistoryEdit history = history_with_reply(*live(conversation_));
    if (reply.role != "assistant")
      fail(ErrorCode::kInvalidArgument, "the message to keep is not the assistant's");
    const std::span<const Message> kept = conversation_->transcript->messages().first(history.kept);
    std::vector<Message> messages(kept.begin(), kept.end());
    messages.insert(messages.end(), history.added.begin(), history.added.end());
    messages.back() = reply;
    conversation_->set_messages(std::move(messages));
  });
}

Result<void> Chat::set_messages(std::vector<Message> messages) noexcept {
  return guarded([&] { live(conversation_)->set_messages(std::move(messages)); });
}

Result<int> Chat::count_tokens(std::span<const Message> messages) const noexcept {
  return guarded([&] {
    return static_cast<int>(
        live(conversation_)->transcript->encode(0, messages, Ending::kGenerationPrompt).ids.size());
  });
}

std::span<const Message> Chat::messages() const noexcept {
  if (!conversation_) return {};
  conversation_->end_cancelled_reply();
  return conversation_->transcript->messages();
}
int Chat::context() const noexcept { return conversation_ ? conversation_->sequence.context() : 0; }

CacheStatus Chat::cache_status() const noexcept {
  return conversation_ ? conversation_->sequence.cache().status() : CacheStatus();
}

Result<void> Chat::set_cache_budget(std::uint64_t bytes) noexcept {
  return guarded([&] { live(conversation_)->sequence.cache().set_budget(bytes); });
}

Result<void> Chat::set_adapters(const std::vector<ScaledAdapter>& adapters) noexcept {
  return guarded([&] {
    if (live(conversation_)->sequence.set_adapters(adapters)) conversation_->interrupt();
  });
}

Result<void> Chat::save(const std::filesystem::path& path) noexcept {
  return guarded([&] { runtime::save(*live(conversation_), path); });
}

Result<void> Chat::save(const StateWriter& write) noexcept {
  return guarded([&] { runtime::save(*live(conversation_), write); });
}

Result<Restored> Chat::restore(const std::filesystem::path& path) noexcept {
  return guarded([&] { return runtime::restore(*live(conversation_), path); });
}

Result<Restored> Chat::restore(const StateReader& read) noexcept {
  return guarded([&] { return runtime::restore(*live(conversation_), read); });
}

Result<Chat> Chat::fork() noexcept {
  return guarded([&] {
    live(conversation_)->end_cancelled_reply();
    return Chat(std::make_shared<Conversation>(*conversation_));
  });
}

Result<Reply> Chat::resume() noexcept {
  return guarded([&] { return Access::reply(std::make_shared<runtime::Generation>(live(conversation_))); });
}

}  // namespace kinglet
