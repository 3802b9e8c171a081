// Finds a chat template's control and end-of-turn tokens by probing it when the model is opened. The
// `special` flag is unreliable: fine-tunes set it on tags that belong to a reply, and some tokenizers leave
// it off their turn markers. The model's files do not always name the end-of-turn token either.
#pragma once

#include <string>
#include <vector>

#include "format/model_file.h"
#include "text/chat/chat_format.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

struct TemplateMarkers {
  std::vector<Token> control;  // added tokens in the template; message text never encodes to them
  std::vector<Token> hidden;   // left out of reply text: turn delimiters, BOS, EOS, padding and the like
  std::vector<Token> turn_ends;
  std::vector<std::string> turn_end_texts;  // stop strings, for an end of turn that is not one token
  ChatFormat format;
};

// A template that is missing or unusable has no markers.
TemplateMarkers find_template_markers(const format::ModelDescription& model, const Tokenizer& tokenizer);

}  // namespace kinglet::text
