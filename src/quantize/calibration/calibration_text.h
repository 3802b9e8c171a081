// About 2,000 tokens of prose, code and conversation, written for calibration, so that users need bring none.
#pragma once

#include <vector>

#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::quantize {

using Windows = std::vector<std::vector<Token>>;  // texts that each start at position 0

// A few windows of 2 to `max_tokens` ids. Without a template, conversations are plain text.
Windows calibration_windows(const text::Tokenizer& tokenizer, const text::ChatTemplate* chat_template,
                            std::size_t max_tokens);
// The same of held_out_text.h.
Windows held_out_windows(const text::Tokenizer& tokenizer, const text::ChatTemplate* chat_template,
                         std::size_t max_tokens);

}  // namespace kinglet::quantize
