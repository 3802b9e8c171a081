// The held-out losses that a trained file records, so that a later run can tell whether it would replace a
// better file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "format/container.h"

namespace kinglet::format {

constexpr std::string_view kEvaluationSection = "evaluation";

// As it is stored.
struct Evaluation {
  std::uint64_t task = 0;      // a checksum of the model and the data
  std::uint64_t settings = 0;  // a checksum of the options, except the training length
  std::uint64_t steps = 0;     // or any other measure of the training length
  double loss_before = 0;
  double loss_after = 0;

  // Runs compare by gain: options can change the held-out split, which moves a gain far less than a loss.
  double gain() const { return loss_before - loss_after; }
  bool improved() const { return loss_after < loss_before; }
  bool continues(const Evaluation& earlier) const {
    return task == earlier.task && settings == earlier.settings && steps >= earlier.steps;
  }
};

void write_evaluation(ContainerWriter& file, const Evaluation& evaluation);
// None if the file is missing, damaged, of another kind or without the section.
std::optional<Evaluation> read_evaluation(const std::filesystem::path& path, const FileKind& kind);

// Whether a result may replace the file at `path`. For the same task, the larger gain wins. Any other file is
// replaced only by a run that improved and `is_complete`: it was not interrupted, and did not diverge.
bool may_replace(const std::filesystem::path& path, const FileKind& kind, const Evaluation& result,
                 bool is_complete);

}  // namespace kinglet::format
