// Learning an adapter from texts and chats.
#pragma once

#include "train/task.h"

namespace kinglet::train {

std::unique_ptr<Task> adapter_task(runtime::Engine& engine, const TrainingData& data,
                                   const TrainerOptions& options);

// The most rows in a batch, for this model.
int batch_capacity(int batch_tokens, const graph::Graph& graph);

}  // namespace kinglet::train
