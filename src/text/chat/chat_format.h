// Detects a model's tool-call and thinking formats from its chat template and tokenizer. Its architecture
// would not tell, since fine-tunes and GGUF files bring their own templates.
#pragma once

#include <optional>
#include <string_view>

#include "kinglet/types.h"
#include "text/grammar/call_format.h"
#include "text/marked_text.h"

namespace kinglet::text {

class ChatTemplate;
class Tokenizer;

// Thinking is: opener, label, newline, the thinking, newline, closer.
struct ThinkingFormat {
  std::string_view opener;
  std::string_view closer;
  std::string_view label{};
  std::string_view newline{};
  bool has_gap = false;  // blank space between the closer and the answer
};

inline constexpr ThinkingFormat kDefaultThinkingFormat = {kThinkOpener, kThinkCloser, "", "\n", true};

struct ChatFormat {
  const ThinkingFormat* thinking = &kDefaultThinkingFormat;
  const grammar::CallFormat* calls = &grammar::kDefaultCallFormat;
  bool presents_tools = false;  // the template lists the tools and renders their results
  bool renders_calls = false;
  char unescaped_quote = 0;  // the quote that the template puts around an argument without escaping it

  bool has_own_calls() const { return calls != &grammar::kDefaultCallFormat; }
  bool is_default() const { return !has_own_calls() && thinking == &kDefaultThinkingFormat; }
};

ChatFormat detect_format(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

// Nullopt unless all of `marker` is one added token.
std::optional<Token> added_token(std::string_view marker, const Tokenizer& tokenizer);

}  // namespace kinglet::text
