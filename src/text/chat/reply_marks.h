// What a model wrote, or is to learn to write, as marked text. Unlike a user's message, it may hold the
// control tokens that are not hidden from replies, so that a tag has one id whether it is generated, read
// back or trained on.
#pragma once

#include <string_view>

#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

MarkedText mark_reply(const Tokenizer& tokenizer, std::string_view text);
// The same, but thinking cannot open or close itself.
MarkedText mark_thinking(const Tokenizer& tokenizer, std::string_view text);

}  // namespace kinglet::text
