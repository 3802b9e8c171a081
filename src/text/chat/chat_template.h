// Turns messages into a prompt with a model's Jinja template, as transformers' apply_chat_template does.
// docs/templates.md lists what is supported, and the limits.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/local_time.h"
#include "kinglet/types.h"
#include "text/marked_text.h"

namespace kinglet::text {

// A message that says which of its bytes are the user's or the model's, and which are markup.
struct MarkedMessage {
  std::string role;
  MarkedText content{};
  MarkedText thinking{};
  std::vector<ToolCall> tool_calls{};
  std::string tool_call_id{};
};

inline bool is_system(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

// None if the template refuses what `make` gives it, or passes a limit.
template <class Make>
auto if_template_allows(const Make& make) -> std::optional<decltype(make())> {
  try {
    return make();
  } catch (const Failure& failure) {
    if (failure.code() != ErrorCode::kTemplate && failure.code() != ErrorCode::kTooLarge) throw;
    return std::nullopt;
  }
}

class ChatTemplate {
 public:
  // special_tokens: "bos_token" -> "<s>" and so on. A syntax error or an unsupported tag, filter or test
  // fails here, by name and line, with ErrorCode::kTemplate. Passing a limit, here or in render, is
  // kTooLarge.
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  enum class Ending {
    kAskForReply,   // transformers' add_generation_prompt
    kContinueLast,  // its continue_final_message: the prompt stops where the last message does
    kClosed,
  };

  struct Setup {
    std::shared_ptr<const Json> tools{};
    std::optional<bool> thinking{};   // enable_thinking
    std::optional<LocalTime> date{};  // for strftime_now; none: the present
  };

  // Threads may call these at once. A role is marked unless it has only ASCII letters, digits, '_' and '-':
  // some templates spell a control token with it, as in '<|' + role + '|>'.
  MarkedText render(std::span<const MarkedMessage> messages, Ending ending, const Setup& setup) const;
  // All of their contents and thinking are marked.
  MarkedText render(std::span<const Message> messages, Ending ending, const Setup& setup) const;
  MarkedText render(std::span<const Message> messages, Ending ending) const {
    return render(messages, ending, {});
  }

  std::vector<std::string_view> literals() const;  // its own text and its strings

  // Fails unless a user's message reaches the prompt. Any text is valid Jinja, the wrong file's too.
  void check_shows_messages() const;

 private:
  struct Parsed;

  std::unique_ptr<const Parsed> parsed_;
};

}  // namespace kinglet::text
