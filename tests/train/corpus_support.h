// Helpers that tokenize training data and show its loss mask.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/access.h"
#include "support/models.h"
#include "train/corpus.h"

namespace kinglet::testing {

inline train::Corpus corpus_of(const Model& model, const TrainingData& data, int length) {
  return train::read_corpus(*runtime::Access::engine(model), data, length);
}

// Each sequence's text, with brackets around the tokens that the loss covers.
inline std::vector<std::string> show_loss_mask(const Model& model, const train::Corpus& corpus) {
  std::vector<std::string> texts;
  for (const auto& [first, count] : corpus.sequences) {
    std::string& text = texts.emplace_back();
    bool in_loss = false;
    for (std::size_t index = first; index <= first + count; ++index) {
      if (std::exchange(in_loss, corpus.loss_mask[index] != 0) != in_loss) text += in_loss ? '[' : ']';
      text += runtime::Access::engine(model)->tokenizer().bytes(corpus.tokens[index]);
    }
    if (in_loss) text += ']';
  }
  return texts;
}

}  // namespace kinglet::testing
