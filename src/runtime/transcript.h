// A chat's message history, and its rendering into prompt tokens through the chat template.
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

// A history as a diff from a transcript's: its first `kept` messages, and then `added`.
struct HistoryEdit {
  std::size_t kept = 0;
  std::vector<Message> added{};
};

struct Prompt {
  text::EncodedPrompt encoded;
  int system_tokens = 0;  // the length of the prefix that only the leading system messages determine
  LocalTime date{};       // that the template was given
};

class Transcript {
 public:
  using Ending = text::ChatTemplate::Ending;

  // A sampled tool call is constrained to its tool's schema, so the schema must compile to a grammar.
  enum class CallSource { kSampled, kGiven };

  explicit Transcript(const Engine& engine, const std::vector<Tool>& tools = {},
                      std::optional<bool> thinking = {}, CallSource calls = CallSource::kSampled);

  std::span<const Tool> tools() const { return writer_->tools(); }
  std::span<const Message> messages() const { return messages_; }
  // The date that the template sees. A conversation keeps the one that it began with, since another would
  // change its first tokens and so invalidate the whole KV cache.
  LocalTime date() const { return date_; }
  void apply(HistoryEdit edit);
  void replace(std::vector<Message> messages) noexcept { messages_ = std::move(messages); }

  // The history is its first `kept` messages, and then `added`.
  text::EncodedPrompt encode(std::size_t kept, std::span<const Message> added, Ending ending) const;
  Prompt prompt(const HistoryEdit& history, Ending ending) const;
  // The prefix of any prompt that continues `history`, even a history that the template would refuse as it
  // is. `date` is for a history that was saved with one.
  Prompt prompt_prefix(const HistoryEdit& history, std::optional<LocalTime> date = {}) const;
  // Later prompts have this one's date, and are tokenized only where they differ from it.
  void set_last_prompt(Prompt prompt) noexcept {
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
