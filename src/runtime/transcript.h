// A chat's messages, and the prompts that they make.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/local_time.h"
#include "runtime/engine.h"
#include "runtime/tool_calls.h"
#include "text/chat/prompt_writer.h"

namespace kinglet::runtime {

// Refuses an unknown role or invalid UTF-8. Errors count from `earlier` messages before these.
void check_messages(std::span<const Message> messages, std::size_t earlier = 0);

// A history, told by how it differs from a transcript's: its first `kept` messages, and then `added`.
struct HistoryEdit {
  std::size_t kept = 0;
  std::vector<Message> added{};
};

struct Prompt {
  text::EncodedPrompt encoded;
  int system_tokens = 0;  // how many of its first tokens no message but the leading system ones could change
  LocalTime date{};       // that the template was given
};

class Transcript {
 public:
  using Ending = text::ChatTemplate::Ending;

  // A call that is sampled is held to its tool's schema, so that must be one that can be enforced.
  enum class Calls { kSampled, kGiven };

  explicit Transcript(const Engine& engine, const std::vector<Tool>& tools = {},
                      std::optional<bool> thinking = {}, Calls calls = Calls::kSampled);

  std::span<const Tool> tools() const { return writer_->tools(); }
  std::span<const Message> messages() const { return messages_; }
  // What the template takes for the present. A conversation keeps the one that it began with, since another
  // would change its first tokens and so void the whole KV cache.
  LocalTime date() const { return date_; }
  void apply(HistoryEdit edit);
  void replace(std::vector<Message> messages) noexcept { messages_ = std::move(messages); }

  // The history is its first `kept` messages, and then `added`.
  text::EncodedPrompt encode(std::size_t kept, std::span<const Message> added, Ending ending) const;
  Prompt prompt(const HistoryEdit& history, Ending ending) const;
  // The start of any prompt that goes on from `history`, even one that the template would not take as it is.
  // `date` is for a history that was saved with one.
  Prompt opening(const HistoryEdit& history, std::optional<LocalTime> date = {}) const;
  // Later prompts have this one's date, and are tokenised only where they differ from it.
  void remember(Prompt prompt) noexcept {
    last_prompt_ = std::move(prompt.encoded);
    date_ = prompt.date;
  }

 private:
  LocalTime date_for(const HistoryEdit& history) const;
  text::EncodedPrompt encode(std::size_t kept, std::span<const Message> added, Ending ending, LocalTime date,
                             Gaps gaps) const;
  std::vector<Token> system_prefix(const HistoryEdit& history, LocalTime date) const;

  const text::Tokenizer* tokenizer_;
  std::shared_ptr<const text::PromptWriter> writer_;
  std::vector<Message> messages_;
  text::EncodedPrompt last_prompt_;
  LocalTime date_ = LocalTime::now();
};

}  // namespace kinglet::runtime
