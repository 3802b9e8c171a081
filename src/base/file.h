// File reading, and atomic, durable writing: a failure or a crash leaves the earlier file intact.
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

// Rejects a path with a NUL, where the system would truncate it. The functions below call this themselves, so
// it is needed only before other system calls.
void check_path(const std::filesystem::path& path);

// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  explicit InputFile(int descriptor);  // takes a duplicate
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Fills all of `out`, or fails. Thread-safe.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  std::string read_string(std::uint64_t offset, std::size_t size) const;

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

// Where a write to `path` lands: the end of its chain of symbolic links, which need not exist yet.
std::filesystem::path follow_links(const std::filesystem::path& path);

// Whether `path` still names the open file. After waiting for a lock, it may not.
bool is_file_at(int descriptor, const std::filesystem::path& path);

// Makes an open file's contents survive a power cut, or returns false with errno set.
bool sync_file(int descriptor);
// The same for the directory entry of `path`, after it was created or renamed. Throws on an I/O error.
void sync_parent_folder(const std::filesystem::path& path);

// Creates a folder that only its owner can enter. Returns false, and changes nothing, if it exists.
bool create_private_folder(const std::filesystem::path& path);

// Writes a temporary file beside the one that `path` names or links to. commit() syncs it and renames it into
// place. Without a commit nothing is left behind.
class AtomicFile {
 public:
  // Who may read the file. kAny is only for files without user data, and respects the umask and the replaced
  // file's mode.
  enum class Readers { kAny, kOwner };

  explicit AtomicFile(const std::filesystem::path& path, Readers readers = Readers::kOwner);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::uint64_t offset, Bytes bytes);
  const std::filesystem::path& partial_path() const { return partial_; }
  void commit();

 private:
  std::string name_;  // as the caller gave it
  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view content,
                AtomicFile::Readers readers = AtomicFile::Readers::kOwner);

}  // namespace kinglet
