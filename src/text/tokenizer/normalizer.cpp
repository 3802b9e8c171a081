#include "text/tokenizer/normalizer.h"

namespace kinglet::text {

Normalized normalize(std::uint32_t flags, MarkedView input) {
  Normalized composed;
  if ((flags & TokenizerTables::kNfc) != 0) {
    composed = to_nfc(input);
    if ((flags & kNormalizerFlags) == TokenizerTables::kNfc) return composed;
    input = {composed.text, composed.marks};
  }
  Normalized result;
  const auto add = [&](char byte, std::size_t source) {
    result.text += byte;
    if (!input.marks.empty()) result.marks += input.marks[source];
  };
  if ((flags & TokenizerTables::kPrependsSpace) != 0 && !input.text.empty()) add(' ', 0);
  for (std::size_t at = 0; at < input.text.size();) {
    const bool is_metaspace =
        (flags & TokenizerTables::kReplacesSpaces) != 0 && input.text.substr(at).starts_with(kMetaspace);
    add(is_metaspace ? ' ' : input.text[at], at);
    at += is_metaspace ? kMetaspace.size() : 1;
  }
  return result;
}

}  // namespace kinglet::text
