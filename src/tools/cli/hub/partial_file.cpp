#include "tools/cli/hub/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli::hub {

PartialFile::PartialFile(const std::filesystem::path& path)
    : path_(path), incomplete_(path.string() + ".incomplete") {
  create_folders(path.parent_path());
  descriptor_ = open(incomplete_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to_write();
  size_ = static_cast<std::uint64_t>(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0));
}

PartialFile::~PartialFile() {
  if (size_ == 0) unlink(incomplete_.c_str());
  close(descriptor_);
}

void PartialFile::append(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_to_write();
  size_ += bytes.size();
}

void PartialFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_to_write();
  size_ = 0;
}

void PartialFile::commit() {
  if (!sync_file(descriptor_)) {
    size_ = 0;  // what reached the disk is unknown, so it must not be resumed
    fail_to_write();
  }
  if (std::rename(incomplete_.c_str(), path_.c_str()) != 0) fail_to_write();
  sync_parent_folder(path_);
}

void PartialFile::fail_to_write() const {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorCode::kIo, "cannot write {}: {}. Make room, or set HF_HOME to another folder.",
       incomplete_.string(), cause);
}

}  // namespace kinglet::cli::hub
