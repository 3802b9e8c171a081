// Turns messages into a prompt with a model's Jinja template, as transformers' apply_chat_template does.
// docs/templates.md lists what is supported, and the limits.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/local_time.h"
#include "kinglet/types.h"
#include "text/marked_text.h"

namespace kinglet::text {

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

  // Threads may call it at once. Contents are marked. So is a role, unless it has only ASCII letters, digits,
  // '_' and '-': some templates spell a control token with it, as in '<|' + role + '|>'.
  MarkedText render(std::span<const Message> messages, Ending ending) const {
    return render(messages, {}, ending, {});
  }
  // The messages of `earlier` and then those of `later`, so that a long history need not be copied.
  MarkedText render(std::span<const Message> earlier, std::span<const Message> later, Ending ending,
                    const Setup& setup) const;

  // Fails unless a user's message reaches the prompt. Any text is valid Jinja, the wrong file's too.
  void check_shows_messages() const;

 private:
  struct Parsed;

  std::unique_ptr<const Parsed> parsed_;
};

}  // namespace kinglet::text
