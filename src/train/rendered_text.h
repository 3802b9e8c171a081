// Tokenizes training texts that already have a chat template applied or an end token appended, as Python
// trainers expect them. As plain text, their special tokens would be split into pieces, and the model would
// never learn to stop.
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
  std::vector<std::uint8_t> loss_mask;  // by token: 1 if it is a target of the loss
};

// Fails if `text` is a chat in one of the common templates, for callers that need messages or plain text. It
// needs no model.
void refuse_rendered_chat(std::string_view text);

class RenderedText {
 public:
  explicit RenderedText(const runtime::Engine& engine);

  // Tokenizes a chat in this model's template, split after replies into examples of at most `max_tokens`
  // where possible. Returns nullopt if the text is not a chat, and fails if it is in another template.
  std::optional<std::vector<Example>> encode_chat(std::string_view text, std::size_t max_tokens,
                                                  bool only_last_reply = false) const;

  // Whether `text` starts like a chat, in this model's template or a common one.
  bool is_chat_prompt(std::string_view text) const;

  // Tokenizes any other text, without a BOS. If it ends with a special token, that token is parsed wherever
  // it occurs. Other special tokens stay plain text.
  std::vector<Token> encode_plain(std::string_view text) const;

  // The special token that ends `text`, as a view into it. Empty if there is none.
  std::string_view final_special_token(std::string_view text) const;

 private:
  void probe_template();
  std::vector<Token> encode_with_special(std::string_view text) const;
  std::string_view without_bos(std::string_view text) const;
  bool starts_as_chat(std::string_view text) const;
  std::vector<Example> split_exchanges(const std::vector<Token>& tokens) const;

  const runtime::Engine& engine_;
  std::optional<Token> text_bos_;
  std::optional<Token> chat_bos_;
  // These three are stripped of white space, in which hand-written templates and tokenizers differ.
  std::vector<std::string> chat_starts_;  // after the BOS
  std::string system_start_;              // empty unless it occurs only at a chat's start
  std::string reply_start_;               // with the end of the turn before; empty without a template
  bool prompt_ends_in_space_ = false;     // whether the generation prompt does
  std::optional<Token> reply_end_;
};

}  // namespace kinglet::train
