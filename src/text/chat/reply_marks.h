// Marks assistant text, generated or for training. Unlike a user message, it may contain the control tokens
// that are not hidden from replies, so a tag has the same id in generation, prefill and training.
#pragma once

#include <string_view>

#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

MarkedText mark_reply(const Tokenizer& tokenizer, std::string_view text);
// Like mark_reply(), but <think> and </think> inside thinking stay plain text.
MarkedText mark_thinking(const Tokenizer& tokenizer, std::string_view text);

}  // namespace kinglet::text
