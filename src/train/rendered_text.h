// Training texts that have been through a chat template already, or had an end token appended, as trainers in
// Python expect them. Learnt as plain text, their control tokens would be spelt in pieces, and the model
// would never stop.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine.h"

namespace kinglet::train {

struct Example {
  std::vector<Token> tokens;
  std::vector<std::uint8_t> is_learnt;  // by token
};

// For work that needs messages or plain text. It knows the common templates, and needs no model.
void refuse_rendered_chat(std::string_view text);

class RenderedText {
 public:
  explicit RenderedText(const runtime::Engine& engine);

  // A text in this model's template, cut after replies into passages of at most `max_tokens` where it can be.
  // None if it is no chat, and a failure if it is in another template.
  std::optional<std::vector<Example>> as_chat(std::string_view text, std::size_t max_tokens,
                                              bool only_last_reply = false) const;

  // Whether it starts as a chat does, in this model's template or a common one.
  bool is_chat_prompt(std::string_view text) const;

  // Any other text, without a BOS. If it ends with a special token, that counts throughout. No other does.
  std::vector<Token> as_plain(std::string_view text) const;

  // The special token that `text` ends with, as it is spelt there. Empty if there is none.
  std::string_view final_special_token(std::string_view text) const;

 private:
  void probe_template();
  std::vector<Token> encode_with_controls(std::string_view text) const;
  std::string_view without_bos(std::string_view text) const;
  bool starts_as_chat(std::string_view text) const;
  std::vector<Example> exchanges_in(const std::vector<Token>& tokens) const;

  const runtime::Engine& engine_;
  std::optional<Token> text_bos_;
  std::optional<Token> chat_bos_;
  // These three have no white space, in which hand-written templates and tokenizers differ.
  std::vector<std::string> chat_starts_;  // after the BOS
  std::string system_start_;              // empty unless it opens nothing but a chat
  std::string reply_start_;               // with the end of the turn before; empty without a template
  bool prompt_ends_in_blank_ = false;     // the generation prompt
  std::optional<Token> reply_end_;
};

}  // namespace kinglet::train
