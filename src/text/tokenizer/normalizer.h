// What a tokenizer does to a text before it is split.
#pragma once

#include "text/tokenizer/tokenizer_tables.h"
#include "text/tokenizer/unicode.h"

namespace kinglet::text {

constexpr std::uint32_t kNormalizing =
    TokenizerTables::kNfc | TokenizerTables::kMarksSpaces | TokenizerTables::kPrependsSpace;

// Under TokenizerTables::flags. Where tokenizers makes a mark of each space, this makes a space of each mark:
// either way the two become one, and tokens' bytes have spaces.
Normalized normalize(std::uint32_t flags, MarkedView input);

}  // namespace kinglet::text
