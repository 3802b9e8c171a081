// Calibration data for bit allocation, GPTQ and distillation: the user's text, or text the model generates.
#pragma once

#include "kinglet/trainer.h"
#include "quantize/calibration/calibration_text.h"
#include "quantize/panels.h"
#include "quantize/work_folder.h"
#include "runtime/engine.h"
#include "train/compute/batch.h"
#include "train/corpus.h"

namespace kinglet::quantize {

// Random windows of the user's data, until they total `tokens` or the data runs out.
Windows sample_windows(const runtime::Engine& engine, const TrainingData& data, int length,
                       std::size_t tokens);

// The same, but never from the held-out part of `corpus`.
Windows sample_training_windows(train::Corpus corpus, int length, std::size_t tokens);

// Generates windows from short prompts, which cycle through: a random token, a few tokens from `built_in`,
// and twice the start of a chat, in which the model plays both roles.
Windows generate_windows(const std::shared_ptr<runtime::Engine>& engine, const Windows& built_in, int length,
                         std::size_t tokens, const WorkFolder& work, ProgressFn report);

// Splits windows into parts of at most `length` tokens, which is at least 2. Each part starts with its
// window's first token, such as a BOS.
Windows split_windows(const Windows& windows, int length);

// Packs windows into batches in order, until they total `tokens`. The batches have no targets.
std::vector<train::Batch> batches_of(std::span<const std::vector<Token>> windows, int capacity,
                                     std::size_t tokens = SIZE_MAX);

train::Corpus corpus_of(const Windows& windows);

}  // namespace kinglet::quantize
