#include "tools/cli/models/cache_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "base/file.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

void create_folders(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail(ErrorCode::kIo, "cannot create {}: {}", folder.string(), error.message());
}

FileLock::FileLock(const std::filesystem::path& path, const std::string& activity, OnUnlock on_unlock)
    : to_remove_(on_unlock == OnUnlock::kRemove ? path : "") {
  if (path.has_parent_path()) create_folders(path.parent_path());
  ProgressBar bar(fmt::format("Waiting for another process to {}", activity));
  for (;;) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) fail_with_errno("write", path.string());
    const int cause = flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (cause == 0 && is_file_at(descriptor_, path)) return;  // else the last holder may have unlinked it
    close(descriptor_);
    errno = cause;
    if (cause != 0 && cause != EWOULDBLOCK) fail_with_errno("lock", path.string());
    bar.show(0);
    interruptible_sleep(std::chrono::milliseconds(50));
  }
}

FileLock::~FileLock() {
  if (!to_remove_.empty()) unlink(to_remove_.c_str());
  close(descriptor_);
}

}  // namespace kinglet::cli
