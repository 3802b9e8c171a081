// All that a run of training has learnt, and its file. docs/file-format.md describes the sections.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "format/container.h"
#include "train/batch_schedule.h"
#include "train/compute/optimizer.h"

namespace kinglet::train {

struct Checkpoint {
  Optimizer optimizer;
  Cursor cursor{};
  std::uint64_t tokens = 0;
  double loss = 0;

  // Of the held-out sequences.
  int checked_step = -1;  // the last; step 0 is the model alone
  int best_step = 0;      // 0: none yet
  double loss_before = 0;
  double best_loss = 0;
  std::vector<float> best_weights{};
};

// What a checkpoint can go on under.
struct CheckpointKey {
  std::string model;
  std::map<std::string, std::string> settings;  // by a name that can stand in a message
  std::size_t weights = 0;
  std::size_t sequences = 0;
};

// `more` adds sections of its own, or reads them once the rest has been checked.
void write_checkpoint(const std::filesystem::path& path, const CheckpointKey& origin,
                      const Checkpoint& checkpoint, FunctionRef<void(format::ContainerWriter&)> more);
// Changes `checkpoint`, whose lists have their sizes, only if all goes well.
void read_checkpoint(const std::filesystem::path& path, const CheckpointKey& origin, Checkpoint& checkpoint,
                     FunctionRef<void(const format::Container&)> more);

}  // namespace kinglet::train
