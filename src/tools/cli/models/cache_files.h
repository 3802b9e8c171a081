// What the cache of downloads and the cache of packed models both need from the file system.
#pragma once

#include <filesystem>
#include <string>

namespace kinglet::cli {

// Follows links. False too if the path cannot be examined.
bool is_file(const std::filesystem::path& path);

void create_folders(const std::filesystem::path& folder);

// Keeps processes from doing the same work twice. It uses flock(), as huggingface_hub does, so a process
// that dies leaves no stale lock. An interrupt ends the wait.
class FileLock {
 public:
  enum class Afterwards { kKeep, kRemove };  // huggingface_hub does not expect its lock files to go

  FileLock(const std::filesystem::path& path, const std::string& work,
           Afterwards afterwards = Afterwards::kKeep);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path to_remove_;
  int descriptor_ = -1;
};

}  // namespace kinglet::cli
