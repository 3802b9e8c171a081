// Caches the intermediate results of a long job on disk, so that it can resume after a crash or a cancel.
// Each file's name includes a hash of the inputs that it depends on.
#pragma once

#include <optional>

#include "format/container.h"

namespace kinglet::quantize {

// An intermediate file, verified against its checksums.
using WorkFile = format::MappedContainer;

class WorkFolder {
 public:
  using Make = FunctionRef<void(format::ContainerWriter&)>;
  static constexpr format::FileKind kWorkFile = {8, 1, "packing work file"};

  // Temporary files need no folder: each is unlinked as soon as it is mapped, so a crash leaves none.
  enum class Mode { kPersistent, kTemporary };

  explicit WorkFolder(const std::filesystem::path& output, Mode mode = Mode::kPersistent);

  // Adds `content` to the hash of the inputs, so that later files are rebuilt if it has changed.
  template <class Range>
  void depend_on(const Range& content) {
    const std::uint64_t size = std::size(content);
    inputs_hash_.add(std::as_bytes(std::span(&size, 1)));
    inputs_hash_.add(std::as_bytes(std::span(content)));
  }

  // Calls `make` only if no earlier run has left the file intact.
  WorkFile find_or_make(std::string_view name, Make make, const format::FileKind& kind = kWorkFile) const;

  // For a file that is rewritten as the job proceeds, such as a training checkpoint.
  std::filesystem::path path_of(std::string_view name) const;

  // Removes all work files, including those of other runs, and then the folder if it is empty.
  void remove() const noexcept;

 private:
  std::filesystem::path folder_;
  Mode mode_;
  format::Checksum inputs_hash_;
};

}  // namespace kinglet::quantize
