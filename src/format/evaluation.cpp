#include "format/evaluation.h"

#include <array>
#include <cstring>

#include "base/error.h"

namespace kinglet::format {

void write_evaluation(ContainerWriter& file, const Evaluation& evaluation) {
  file.add(kEvaluationSection, std::array{evaluation});
}

std::optional<Evaluation> read_evaluation(const std::filesystem::path& path, const FileKind& kind) {
  return if_succeeds([&] {
    const MappedContainer file(InputFile{path}, kind);
    file.verify({});
    return file.checked_value<Evaluation>(kEvaluationSection, "its evaluation has the wrong size");
  });
}

bool may_replace(const std::filesystem::path& path, const FileKind& kind, const Evaluation& result,
                 bool is_complete) {
  std::error_code is_missing;
  if (std::filesystem::file_size(path, is_missing) == 0 || is_missing) return true;
  const std::optional<Evaluation> existing = read_evaluation(path, kind);
  if (existing && existing->task == result.task) return result.gain() >= existing->gain();
  return is_complete && result.improved();
}

}  // namespace kinglet::format
