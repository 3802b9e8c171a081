// From plain text to new tokens, and to the sequences that teach them.
#pragma once

#include "text/tokenizer/extension.h"
#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::train {

struct VocabularyDataset {
  text::Extension extension;
  // It has chosen what is held out, and the tokens were found without that. Some sequences are the model's
  // own writing. Each fits `capacity` in its old spelling too.
  Corpus corpus;
};

VocabularyDataset make_dataset(const std::shared_ptr<runtime::Engine>& engine,
                               std::span<const std::string> texts, const VocabularyOptions& options,
                               int capacity, const Progress& progress);

// One of a batch's sequences in the old spelling, with targets for the same text.
struct Respelt {
  Batch batch;
  std::vector<int> last_rows;  // for each row of the span, that of its last piece
};

Respelt respell(const Batch& batch, Span span, const text::Extension& extension);

}  // namespace kinglet::train
