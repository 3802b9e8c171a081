// Which tokens are a chat template's own structure. The `special` flag does not tell: fine-tunes set it on
// tags that are part of a reply, and some tokenizers leave it off their turn markers. Nor do the files always
// name the token that ends a turn. So a model's template is examined when the model is opened.
#pragma once

#include <string>
#include <vector>

#include "format/model_file.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

struct TemplateMarkers {
  std::vector<Token> control;  // the added tokens that the template names, which messages may not spell
  std::vector<Token> hidden;   // from replies: those that delimit turns, and BOS, EOS, padding and the like
  std::vector<Token> turn_ends;
  std::vector<std::string> turn_end_texts;  // for an end of turn that is no single token
};

// A template that is missing or unusable has no markers.
TemplateMarkers find_template_markers(const format::ModelDescription& model, const Tokenizer& tokenizer);

}  // namespace kinglet::text
