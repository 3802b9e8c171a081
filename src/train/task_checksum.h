// Checksums of a model and its untokenized training data, for format::Evaluation::task.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kinglet/trainer.h"
#include "runtime/engine.h"

namespace kinglet::train {

std::uint64_t task_checksum(const runtime::Engine& engine, const TrainingData& data);
std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const std::string> texts);
std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const Preference> preferences);

}  // namespace kinglet::train
