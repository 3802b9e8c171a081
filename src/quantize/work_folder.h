// The finished pieces of a long job, kept so that it can go on after a crash or a cancel.
#pragma once

#include <optional>

#include "base/pages.h"
#include "format/container.h"

namespace kinglet::quantize {

// A file, mapped and verified.
class WorkFile {
 public:
  WorkFile(const std::filesystem::path& path, const format::FileKind& kind);

  const format::Container& file() const { return file_; }
  void release() const { pages_.release(); }  // its memory, until it is read again

  template <class T>
  std::span<const T> array(std::string_view section) const {
    const Bytes bytes = file_.unchecked(file_.section(section));
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

 private:
  Pages pages_;
  format::Container file_;
};

class WorkFolder {
 public:
  using Make = FunctionRef<void(format::ContainerWriter&)>;
  static constexpr format::FileKind kPieceFile = {8, 1, "piece of packing"};

  // Temporary pieces have no folder: each is unlinked as soon as it is mapped, so a crash leaves none.
  enum class Pieces { kKept, kTemporary };

  explicit WorkFolder(const std::filesystem::path& output, Pieces pieces = Pieces::kKept);

  // Later pieces are made again if this differs from last time.
  template <class Range>
  void depend_on(const Range& content) {
    const std::uint64_t size = std::size(content);
    inputs_.add(std::as_bytes(std::span(&size, 1)));
    inputs_.add(std::as_bytes(std::span(content)));
  }

  // Calls `make` only if an earlier run has not left the piece whole.
  WorkFile piece(std::string_view name, Make make, const format::FileKind& kind = kPieceFile) const;

  // For a piece that changes as the work goes on.
  std::optional<WorkFile> find(std::string_view name, const format::FileKind& kind = kPieceFile) const;
  void replace(std::string_view name, Make make, const format::FileKind& kind = kPieceFile) const;

  // All pieces, also those of other runs, and then the folder if nothing else is in it.
  void remove() const noexcept;

 private:
  std::filesystem::path path_of(std::string_view name) const;

  std::filesystem::path folder_;
  Pieces pieces_;
  format::Checksum inputs_;
};

}  // namespace kinglet::quantize
