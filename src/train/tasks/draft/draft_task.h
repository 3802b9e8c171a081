// Trains a draft head for speculative decoding, by distillation from the target's recorded replies and hidden
// states.
#pragma once

#include <filesystem>
#include <memory>

#include "train/task.h"
#include "train/tasks/draft/parameters.h"

namespace kinglet::train {

// Sizes a draft head in proportion to its target. Fails if there are too many shared layers.
speculative::Shape shape_for(const graph::Graph& graph, int shared_layers);
// The depths whose hidden states must be recorded to train it.
std::vector<int> depths_to_record(const speculative::Shape& shape, const graph::Graph& graph);
CheckpointKey draft_key(const runtime::Engine& engine, const speculative::Shape& shape);

// Writes the draft head's file, with its matrices quantized to 8 bits. It modifies `parameters`.
void export_draft(const std::filesystem::path& path, const runtime::Engine& engine, Gemm& gemm,
                  const speculative::Shape& shape, const Statistics& statistics, const Parameters& parameters,
                  const format::Evaluation* evaluation = nullptr);

// First adds the model's replies to those in `folder`, for as long as `wants_more` returns true for the count
// of tokens so far. If that throws, the replies are kept.
std::unique_ptr<Task> draft_task(const std::shared_ptr<runtime::Engine>& engine, TrainingData prompts,
                                 const std::filesystem::path& folder, const DraftTrainingOptions& options,
                                 FunctionRef<bool(std::uint64_t tokens)> wants_more);

}  // namespace kinglet::train
