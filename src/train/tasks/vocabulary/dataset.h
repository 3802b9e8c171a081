// The data for vocabulary extension: learns new tokens from plain text, and tokenizes the text with them.
// Replay text, which the model generates, is mixed in so that it keeps the languages it knows.
#pragma once

#include "text/tokenizer/extension.h"
#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::train {

struct VocabularyDataset {
  text::Extension extension;
  // Its held-out sequences are chosen already, and had no part in learning the merges. Some sequences are
  // replay text. Each fits `capacity` in base tokens too.
  Corpus corpus;
};

VocabularyDataset make_dataset(const std::shared_ptr<runtime::Engine>& engine,
                               std::span<const std::string> texts, const VocabularyOptions& options,
                               int capacity, const Progress& progress);

// One of a batch's sequences in the base vocabulary's tokens, with targets that cover the same text.
struct BaseSequence {
  Batch batch;
  std::vector<int> last_rows;  // for each row of the span, the row of its last base token
};

BaseSequence to_base_tokens(const Batch& batch, Span span, const text::Extension& extension);

}  // namespace kinglet::train
