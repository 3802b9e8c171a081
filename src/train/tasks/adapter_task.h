// Supervised fine-tuning of a LoRA or prompt-tuning adapter, on texts and chats.
#pragma once

#include "train/gradient_task.h"

namespace kinglet::train {

std::unique_ptr<GradientTask> adapter_task(runtime::Engine& engine, const TrainingData& data,
                                           const TrainerOptions& options);

// Validates `batch_tokens`, and caps it at the model's trained context.
int batch_capacity(int batch_tokens, const graph::Graph& graph);

}  // namespace kinglet::train
