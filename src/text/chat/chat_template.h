// Turns messages into a prompt with a model's Jinja template, as transformers' apply_chat_template does.
// docs/reference/templates.md lists what is supported, and the limits.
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

namespace jinja {
struct Program;
}

// A message whose text tells the user's or the model's bytes from markup.
struct MarkedMessage {
  std::string role;
  MarkedText content{};
  MarkedText thinking{};
  std::vector<ToolCall> tool_calls{};
  std::string tool_call_id{};
  std::string name{};   // of the tool whose result this is
  std::string tools{};  // as JSON, for a template that reads them from the system message
};

inline bool is_system(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

// Returns make(), or nullopt if the template rejects the input or exceeds a limit.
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
  // fails here, by name and line, with ErrorCode::kTemplate. Exceeding a limit, here or in render, is
  // kTooLarge.
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);

  enum class Ending {
    kGenerationPrompt,  // transformers' add_generation_prompt
    kContinueLast,      // its continue_final_message: the prompt stops where the last message does
    kClosed,
  };

  struct Setup {
    std::shared_ptr<const Json> tools{};
    std::optional<bool> thinking{};   // enable_thinking
    std::optional<LocalTime> date{};  // nullopt: the current time
  };

  // Thread-safe. A role is marked as message text unless it has only ASCII letters, digits, '_' and '-': some
  // templates build a control token from it, as in '<|' + role + '|>'.
  MarkedText render(std::span<const MarkedMessage> messages, Ending ending, const Setup& setup) const;
  // Marks all content and thinking as message text.
  MarkedText render(std::span<const Message> messages, Ending ending, const Setup& setup) const;
  MarkedText render(std::span<const Message> messages, Ending ending) const {
    return render(messages, ending, {});
  }

  std::vector<std::string_view> literals() const;  // the template's raw text, strings and names

  // Fails unless a user message appears in the rendered prompt: any text is valid Jinja, even the wrong file.
  void check_renders_messages() const;

 private:
  std::shared_ptr<const jinja::Program> program_;
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace kinglet::text
