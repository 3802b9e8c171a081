#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace kinglet {
namespace {

constexpr std::size_t kMaxTransferBytes = std::size_t{1} << 30;  // macOS refuses 2 GB and more
constexpr int kMaxLinks = 40;                                    // as Linux

void lock(int descriptor) {
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
}

// close() alone would leave the lock with any child that was forked meanwhile.
void unlock_and_close(int descriptor) {
  flock(descriptor, LOCK_UN);
  close(descriptor);
}

// Waits for the writer of a partial file, and removes the file if that writer died. It is never reused,
// because others may be able to read it, or have it open.
void remove_stale_partial(const std::filesystem::path& partial) {
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0 && errno == ENOENT) return;
  if (descriptor < 0) fail_with_errno("replace", partial.string());
  lock(descriptor);
  const int saved_errno = is_file_at(descriptor, partial) && unlink(partial.c_str()) != 0 ? errno : 0;
  unlock_and_close(descriptor);
  errno = saved_errno;
  if (saved_errno != 0 && saved_errno != ENOENT) fail_with_errno("replace", partial.string());
}

}  // namespace

void fail_with_errno(std::string_view verb, const std::string& name) {
  const int saved_errno = errno;
  ErrorCode code = ErrorCode::kIo;
  if (saved_errno == ENOENT) code = ErrorCode::kNotFound;
  if (saved_errno == ENOMEM) code = ErrorCode::kOutOfMemory;
  const char* remedy = saved_errno == ENOSPC || saved_errno == EDQUOT ? ". Make room and try again." : "";
  if (saved_errno == ENOENT && verb == "write") remedy = ". Create its folder first.";
  fail(code, "cannot {} {}: {}{}", verb, name, std::generic_category().message(saved_errno), remedy);
}

void check_path(const std::filesystem::path& path) {
  const std::size_t nul = path.native().find('\0');
  if (nul != std::string::npos)
    fail(ErrorCode::kInvalidArgument, "a path has a NUL after \"{}\"", path.native().substr(0, nul));
}

// O_NONBLOCK, or opening a pipe would wait for ever before it could be refused.
InputFile::InputFile(const std::filesystem::path& path) : name_(path.string()) {
  check_path(path);
  adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

InputFile::InputFile(int descriptor) : name_(fmt::format("descriptor {}", descriptor)) {
  adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
}

void InputFile::adopt(int descriptor) {
  if (descriptor < 0) fail_with_errno("open", name_);
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    fail(ErrorCode::kInvalidArgument, "{} is {}", name_,
         S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  descriptor_ = descriptor;
  size_ = static_cast<std::uint64_t>(status.st_size);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got =
        pread(descriptor_, out.data(), std::min(out.size(), kMaxTransferBytes), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_with_errno("read", name_);
    if (got == 0) fail(ErrorCode::kDamaged, "{} was cut short at byte {}", name_, with_commas(offset));
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

std::string InputFile::read_string(std::uint64_t offset, std::size_t size) const {
  std::string text(size, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_file(const std::filesystem::path& path, std::uint64_t limit) {
  check_path(path);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail_with_errno("open", path.string());
  std::string content;
  std::array<char, 16384> buffer{};
  while (std::feof(file.get()) == 0) {
    const std::size_t got = std::fread(buffer.data(), 1, buffer.size(), file.get());
    if (std::ferror(file.get()) != 0) fail_with_errno("read", path.string());
    if (content.size() + got > limit) {
      fail(ErrorCode::kTooLarge, "{} is longer than the limit of {} bytes", path.string(),
           with_commas(limit));
    }
    content.append(buffer.data(), got);
  }
  return content;
}

std::filesystem::path follow_links(const std::filesystem::path& path) {
  check_path(path);
  // stat() goes first: it rejects loops, and links that another user has planted in a shared folder.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 && errno != ENOENT) fail_with_errno("write", path.string());
  std::filesystem::path target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(target, is_no_link);
    if (is_no_link) break;
    target = target.parent_path() / next;
  }
  return target;
}

bool is_file_at(int descriptor, const std::filesystem::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(descriptor, &held) == 0 && lstat(path.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

bool sync_file(int descriptor) {
#ifdef F_FULLFSYNC
  // Apple's fsync() leaves the data in the drive's own cache. Some file systems, such as SMB, offer no more.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
  if (errno == EIO || errno == ENOSPC) return false;
#endif
  return fsync(descriptor) == 0;
}

void sync_parent_folder(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;  // a sandbox may allow writing in a folder, and not opening it
  const int saved_errno = sync_file(descriptor) ? 0 : errno;
  close(descriptor);
  errno = saved_errno;
  // Other errors come from file systems that cannot sync a folder.
  if (saved_errno == EIO || saved_errno == ENOSPC || saved_errno == EDQUOT)
    fail_with_errno("write", path.string());
}

bool create_private_folder(const std::filesystem::path& path) {
  check_path(path);
  const std::filesystem::path folder = follow_links(path.has_filename() ? path : path.parent_path());
  if (mkdir(folder.c_str(), 0700) != 0) {
    if (errno != EEXIST) fail_with_errno("write", path.string());
    if (std::error_code ignored; std::filesystem::is_directory(folder, ignored)) return false;
    fail(ErrorCode::kInvalidArgument, "cannot write {}: it is a file, and a folder is needed", path.string());
  }
  sync_parent_folder(folder);
  return true;
}

// The partial file has a fixed name, so that the next run clears what a killed one left. A lock on it keeps
// two writers apart: the second waits, and then starts a new one.
AtomicFile::AtomicFile(const std::filesystem::path& path, Readers readers)
    : name_(path.string()), path_(follow_links(path)), partial_(path_.string() + ".partial") {
  if (path.empty()) fail(ErrorCode::kInvalidArgument, "cannot write a file whose name is empty");
  mode_t mode = readers == Readers::kOwner ? 0600 : 0666;
  if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    if (!S_ISREG(status.st_mode)) {
      fail(ErrorCode::kInvalidArgument, "cannot write {}: it is {}", name_,
           S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    }
    mode &= status.st_mode | 0600;
  }
  for (;;) {
    descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor_ < 0) {
      if (errno != EEXIST) fail_with_errno("write", name_);
      remove_stale_partial(partial_);
      continue;
    }
    lock(descriptor_);
    if (is_file_at(descriptor_, partial_)) return;
    close(descriptor_);  // another writer removed it as stale before it was locked
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  unlink(partial_.c_str());
  unlock_and_close(descriptor_);
}

void AtomicFile::write(std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kMaxTransferBytes),
                                   static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno("write", name_);
    offset += static_cast<std::uint64_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void AtomicFile::commit() {
  if (!sync_file(descriptor_) || std::rename(partial_.c_str(), path_.c_str()) != 0)
    fail_with_errno("write", name_);
  unlock_and_close(std::exchange(descriptor_, -1));
  sync_parent_folder(path_);
}

void write_file(const std::filesystem::path& path, std::string_view content, AtomicFile::Readers readers) {
  AtomicFile file(path, readers);
  file.write(0, std::as_bytes(std::span(content)));
  file.commit();
}

}  // namespace kinglet
