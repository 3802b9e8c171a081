// The tokenizer's normalizer: NFC, and SentencePiece's handling of spaces.
#pragma once

#include "text/tokenizer/tokenizer_tables.h"
#include "text/tokenizer/unicode.h"

namespace kinglet::text {

constexpr std::uint32_t kNormalizerFlags =
    TokenizerTables::kNfc | TokenizerTables::kReplacesSpaces | TokenizerTables::kPrependsSpace;

// `flags` is TokenizerTables::flags. Where tokenizers replaces each space with U+2581, this does the reverse:
// either way the two are unified, and here tokens' bytes contain real spaces.
Normalized normalize(std::uint32_t flags, MarkedView input);

}  // namespace kinglet::text
