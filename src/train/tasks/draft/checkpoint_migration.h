// Migrates a draft's training checkpoint from its first format, which was its own, to the one that all tasks
// share.
#pragma once

#include <filesystem>

#include "train/checkpoint.h"

namespace kinglet::train {

// Replaces the file atomically. Leaves any other kind of file as it is.
void migrate_draft_checkpoint(const std::filesystem::path& path, CheckpointKey key);

}  // namespace kinglet::train
