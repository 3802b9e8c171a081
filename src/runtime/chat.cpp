#include "kinglet/chat.h"

#include "runtime/access.h"
#include "runtime/generation.h"
#include "text/utf8.h"

namespace kinglet {
namespace {

using runtime::Access;
using runtime::Conversation;
using runtime::live;
using Ending = text::ChatTemplate::Ending;

text::ChatTemplate template_of(const runtime::Engine& engine) {
  const format::ModelDescription& description = engine.description();
  if (!description.chat_template) {
    fail(ErrorCode::kTemplate, "{} has no chat template. Pack it again with --chat-template.",
         engine.file().name());
  }
  try {
    text::ChatTemplate parsed(*description.chat_template, description.special_tokens);
    parsed.check_shows_messages();
    return parsed;
  } catch (const Failure& failure) {
    fail(failure.code(), "{}. Pack the model again with --chat-template.", failure.what());
  }
}

void check_messages(std::span<const Message> messages) {
  for (std::size_t index = 0; index < messages.size(); ++index) {
    const Message& message = messages[index];
    if (message.role != "system" && message.role != "user" && message.role != "assistant" &&
        message.role != "tool") {
      fail(ErrorCode::kInvalidArgument,
           "the role of message {} must be system, user, assistant or tool, in lower case", index + 1);
    }
    text::require_utf8(message.content, fmt::format("message {}", index + 1));
  }
}

std::vector<Token> prompt_for(const Conversation& conversation, std::span<const Message> messages,
                              Ending ending) {
  if (messages.empty()) fail(ErrorCode::kInvalidArgument, "there is no message to answer");
  check_messages(messages);
  return conversation.sequence.engine().tokenizer().encode(
      conversation.chat_template->render(messages, ending));
}

// A running reply is cancelled only once its successor is known to be sound.
std::vector<Message> history_of(const std::shared_ptr<Conversation>& conversation) {
  return live(conversation)->running != nullptr ? conversation->running->history_so_far()
                                                : conversation->messages;
}

std::vector<Message> history_with_reply(const std::shared_ptr<Conversation>& conversation) {
  std::vector<Message> history = history_of(conversation);
  if (history.empty() || history.back().role != "assistant") {
    fail(ErrorCode::kInvalidArgument, "the chat does not end with an assistant message");
  }
  return history;
}

Reply answer(const std::shared_ptr<Conversation>& conversation, std::vector<Message> history, Ending ending,
             const ReplyOptions& options) {
  const std::vector<Token> prompt = prompt_for(*conversation, history, ending);
  if (ending == Ending::kAskForReply) history.push_back({"assistant", ""});
  return Access::reply(
      std::make_shared<runtime::Generation>(conversation, prompt, options, std::move(history)));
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
    auto conversation = std::make_shared<Conversation>(Access::engine(model), options.session);
    conversation->chat_template = template_of(conversation->sequence.engine());
    if (options.system) conversation->messages.push_back({"system", *options.system});
    check_messages(conversation->messages);
    return Chat(std::move(conversation));
  });
}

Result<Reply> Chat::send(std::string_view text, const ReplyOptions& options) noexcept {
  return guarded([&] {
    std::vector<Message> history = history_of(conversation_);
    history.push_back({"user", std::string(text)});
    return answer(conversation_, std::move(history), Ending::kAskForReply, options);
  });
}

Result<Reply> Chat::respond(const ReplyOptions& options) noexcept {
  return guarded(
      [&] { return answer(conversation_, history_of(conversation_), Ending::kAskForReply, options); });
}

Result<Reply> Chat::regenerate(const ReplyOptions& options) noexcept {
  return guarded([&] {
    std::vector<Message> history = history_with_reply(conversation_);
    history.pop_back();
    return answer(conversation_, std::move(history), Ending::kAskForReply, options);
  });
}

Result<Reply> Chat::continue_reply(const ReplyOptions& options) noexcept {
  return guarded([&] {
    return answer(conversation_, history_with_reply(conversation_), Ending::kContinueLast, options);
  });
}

Result<void> Chat::set_messages(std::vector<Message> messages) noexcept {
  return guarded([&] {
    check_messages(messages);
    live(conversation_)->interrupt();
    conversation_->messages = std::move(messages);
  });
}

Result<int> Chat::count_tokens(std::span<const Message> messages) const noexcept {
  return guarded([&] {
    return static_cast<int>(prompt_for(*live(conversation_), messages, Ending::kAskForReply).size());
  });
}

std::span<const Message> Chat::messages() const noexcept {
  if (!conversation_) return {};
  if (conversation_->running != nullptr) conversation_->running->end_if_cancelled();
  return conversation_->messages;
}
int Chat::context() const noexcept {
  return conversation_ ? conversation_->sequence.shape().design.context : 0;
}

}  // namespace kinglet
