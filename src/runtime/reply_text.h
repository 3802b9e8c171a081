// What a reply's tokens say: its thinking, its text and its tool calls. Under a schema or with tools, it also
// knows which tokens may come next. It allocates only when it is made, and to list the calls.
#pragma once

#include <optional>
#include <vector>

#include "kinglet/reply.h"
#include "runtime/engine.h"
#include "text/grammar/matcher.h"
#include "text/text_stream.h"

namespace kinglet::runtime {

class ReplyText {
 public:
  struct Start {
    std::span<const Token> prompt{};
    std::string_view lead{};  // the text that the reply goes on from
    std::span<const Tool> tools{};
    bool is_chat = false;
    bool is_in_thinking = false;  // of the message that it goes on from
  };

  ReplyText(const Engine& engine, const ReplyOptions& options, const Start& start, int max_tokens);

  // 1 or 0 for each token, or empty if any will do.
  std::span<const std::uint8_t> allowed(const Engine& engine, std::span<const float> logits);
  void push(const Engine& engine, Token token);
  bool is_in_json() const { return part_ == Part::kCalls || (part_ == Part::kText && !allows_prose_); }
  bool is_complete() const;  // by a stop string, or at the end of its JSON
  void finish();             // gives what was held back
  void release() noexcept;   // all but the texts

  std::string_view text() const { return text_.text(); }
  std::string_view thinking() const { return thinking_.text(); }
  std::vector<ToolCall> calls() const;  // those that are whole

 private:
  enum class Part { kUndecided, kThinking, kBeforeText, kText, kCalls };

  static Part first_part(const Engine& engine, const Start& start);
  void end_number(const text::Tokenizer& tokenizer);
  void push_answer(std::string_view bytes);

  std::optional<text::grammar::Matcher> matcher_;
  std::vector<std::uint8_t> allowed_;
  bool allows_prose_;
  bool strips_space_;
  bool continues_thinking_;
  Part part_;
  text::TextStream thinking_;
  text::TextStream text_;
  std::string calls_;
};

}  // namespace kinglet::runtime
