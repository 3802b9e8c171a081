// The resumable state of a training run, and its file. docs/reference/file-format.md describes the sections.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "format/container.h"
#include "train/batch_schedule.h"
#include "train/compute/optimizer.h"

namespace kinglet::train {

struct Checkpoint {
  Adam optimizer;
  Cursor cursor{};
  std::uint64_t tokens = 0;
  double loss = 0;

  // Held-out evaluation.
  int last_eval_step = -1;  // step 0 is the base model
  int best_step = 0;        // 0: none yet
  double loss_before = 0;
  double best_loss = 0;
  std::vector<float> best_weights{};
};

// What must match for a run to resume from a checkpoint.
struct CheckpointKey {
  std::string model;
  std::map<std::string, std::string> settings;  // the names appear in error messages
  std::size_t weights = 0;
  std::size_t sequences = 0;
};

// `extra_sections` writes the caller's own sections, or reads them once the rest has been validated.
void write_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                      const Checkpoint& checkpoint,
                      FunctionRef<void(format::ContainerWriter&)> extra_sections);
// Changes `checkpoint` only on success. Its arrays must already have their sizes.
void read_checkpoint(const std::filesystem::path& path, const CheckpointKey& key, Checkpoint& checkpoint,
                     FunctionRef<void(const format::Container&)> extra_sections);

}  // namespace kinglet::train
