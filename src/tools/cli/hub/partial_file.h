// A download in progress. Unlike AtomicFile it outlives a failure, so that the next run can resume it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace kinglet::cli::hub {

// Lives at "`path`.incomplete" until commit(). The caller holds the lock for `path`.
class PartialFile {
 public:
  explicit PartialFile(const std::filesystem::path& path);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const std::filesystem::path& path() const { return incomplete_; }
  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path incomplete_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

}  // namespace kinglet::cli::hub
