// Detokenizes a reply and splits it into thinking, text and tool calls. With a schema, a grammar or tools, it
// also gives the token mask for constrained decoding. It allocates only in its constructor, and in calls().
#pragma once

#include <optional>
#include <vector>

#include "kinglet/reply.h"
#include "runtime/engine.h"
#include "speculative/candidates.h"
#include "text/grammar/spelling.h"
#include "text/text_stream.h"

namespace kinglet::runtime {

class ReplyText {
 public:
  struct Start {
    std::span<const Token> prompt{};
    std::string_view prefix{};  // the text that the reply continues
    std::span<const Tool> tools{};
    bool is_chat = false;
    bool is_in_thinking = false;  // the message to continue ends in its thinking
    bool has_own_format = true;   // see PausedReply
  };

  ReplyText(const Engine& engine, const ReplyOptions& options, const Start& start, int max_tokens);

  // The token mask, as Sampler::Mask describes it.
  std::span<const std::uint8_t> allowed(const Engine& engine, std::span<const float> scores, int count = 0);
  // Whether a sampled token would force an odd spelling. If so, it is masked until the next push().
  bool exclude_if_odd(const Engine& engine, Token token);
  // For the token after some draft tokens: drops the candidates that the schema refuses, and adds those that
  // it all but forces.
  void constrain(const Engine& engine, std::span<const Token> drafted, speculative::Candidates& candidates);
  void push(const Engine& engine, Token token);
  bool may_mask() const { return !allowed_.empty(); }
  bool is_in_json() const { return part_ == Part::kCalls || (part_ == Part::kText && !allows_prose_); }
  bool is_complete() const;  // by a stop string, or at the end of its JSON or grammar
  void finish();             // flushes the text that was held back
  void release() noexcept;   // frees all but the text and the thinking

  std::string_view text() const { return text_.text(); }
  std::string_view thinking() const { return thinking_.text(); }
  const text::ChatFormat& format() const { return format_; }
  std::vector<ToolCall> calls(std::span<const Tool> tools) const;  // only the complete ones

 private:
  enum class Part { kUndecided, kThinking, kBeforeText, kText, kCalls };

  Part first_part(const Engine& engine, const Start& start) const;
  void end_number(const text::Tokenizer& tokenizer);
  void push_thinking(std::string_view bytes);
  void push_answer(char byte);
  void push_text(char byte);
  void release_opener();

  text::ChatFormat format_;
  std::optional<Engine::ThinkingTokens> think_tokens_;
  std::string_view label_;  // what is still to come of the thinking's label
  std::optional<text::grammar::Matcher> matcher_;
  std::optional<text::grammar::SpellingCheck> spelling_;
  std::vector<std::uint8_t> allowed_;
  std::vector<Token> excluded_;
  std::vector<tensor::Scored> best_;  // scratch
  bool is_text_grammar_ = false;      // a regular expression or GBNF
  bool allows_prose_;
  bool strips_space_;
  bool continues_thinking_;
  int thinking_left_;  // of the thinking budget, in tokens
  Part part_;
  text::TextStream thinking_;
  text::TextStream text_;
  bool may_open_ = false;           // all that has come may be the start of the opener, and is held in calls_
  std::string calls_;               // what follows the first opener
  std::size_t complete_calls_ = 0;  // in bytes
};

}  // namespace kinglet::runtime
