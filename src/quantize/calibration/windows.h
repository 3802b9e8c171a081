// The text that careful packing tries to be faithful on: the user's, and else the model's own.
#pragma once

#include "kinglet/trainer.h"
#include "quantize/calibration/calibration_text.h"
#include "quantize/panels.h"
#include "quantize/work_folder.h"
#include "runtime/engine.h"
#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::quantize {

// Shuffled, and as many as it takes for `tokens`, if there are enough.
Windows draw_windows(const runtime::Engine& engine, const TrainingData& data, int length, std::size_t tokens);

// The same, but never from what training on `corpus` holds out.
Windows draw_trained_windows(train::Corpus corpus, int length, std::size_t tokens);

// The model goes on from short openings, in turn: a random token, a few from `built_in`, and twice the start
// of a chat, in which it plays both parts.
Windows write_windows(const std::shared_ptr<runtime::Engine>& engine, const Windows& built_in, int length,
                      std::size_t tokens, const WorkFolder& work, Report report);

// None longer than `length`, which is at least 2. Each part starts with its window's first token, such as a
// BOS.
Windows split_windows(const Windows& windows, int length);

// In order, until there are `tokens`. They have no targets.
std::vector<train::Batch> batches_of(std::span<const std::vector<Token>> windows, int capacity,
                                     std::size_t tokens = SIZE_MAX);

train::Corpus corpus_of(const Windows& windows);

}  // namespace kinglet::quantize
