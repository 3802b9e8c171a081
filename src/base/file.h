// Reading files, and writing them so that a failure or a crash leaves the earlier file whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace kinglet {

using Bytes = std::span<const std::byte>;

// Throws a Failure such as "cannot write a.kinglet: No space left on device", from errno.
[[noreturn]] void fail_with_errno(std::string_view verb, const std::string& name);

// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  explicit InputFile(int descriptor);  // takes a duplicate
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Fills all of `out`, or fails. Threads may call it at once.
  void read(std::uint64_t offset, std::span<std::byte> out) const;

  int descriptor() const { return descriptor_; }
  std::uint64_t size() const { return size_; }
  const std::string& name() const { return name_; }

 private:
  void adopt(int descriptor);

  std::string name_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

// The whole of a file or pipe, refused if it is longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::uint64_t limit);

// Writes beside `path`, and takes its place on commit(). Without a commit nothing is left behind.
class AtomicFile {
 public:
  enum class Readers { kAny, kOwner };

  explicit AtomicFile(const std::filesystem::path& path, Readers readers = Readers::kAny);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::uint64_t offset, Bytes bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace kinglet
