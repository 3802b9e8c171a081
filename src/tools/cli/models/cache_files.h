// File system helpers and an inter-process lock, shared by the download cache and the packed model cache.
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
  enum class OnUnlock { kKeep, kRemove };  // huggingface_hub expects its lock files to stay

  FileLock(const std::filesystem::path& path, const std::string& activity,
           OnUnlock on_unlock = OnUnlock::kKeep);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path to_remove_;
  int descriptor_ = -1;
};

}  // namespace kinglet::cli
