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

#include "base/error.h"

namespace kinglet {
namespace {

constexpr std::size_t kLargestTransfer = std::size_t{1} << 30;  // macOS refuses 2 GB and more

bool is_at(int descriptor, const std::filesystem::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(descriptor, &held) == 0 && lstat(path.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

}  // namespace

void fail_with_errno(std::string_view verb, const std::string& name) {
  const int cause = errno;
  ErrorCode code = ErrorCode::kIo;
  if (cause == ENOENT) code = ErrorCode::kNotFound;
  if (cause == ENOMEM) code = ErrorCode::kOutOfMemory;
  const char* remedy = cause == ENOSPC || cause == EDQUOT ? ". Make room and try again." : "";
  if (cause == ENOENT && verb == "write") remedy = ". Create its folder first.";
  fail(code, "cannot {} {}: {}{}", verb, name, std::generic_category().message(cause), remedy);
}

// O_NONBLOCK, or opening a pipe would wait for ever before it could be refused.
InputFile::InputFile(const std::filesystem::path& path) : name_(path.string()) {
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
        pread(descriptor_, out.data(), std::min(out.size(), kLargestTransfer), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_with_errno("read", name_);
    if (got == 0) fail(ErrorCode::kDamaged, "{} was cut short at byte {}", name_, with_commas(offset));
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

std::string read_file(const std::filesystem::path& path, std::uint64_t limit) {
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

// The partial file has a fixed name, so that the next run reuses what a killed one left. A lock keeps two
// writers apart: the second waits, finds that the file it locked has moved, and starts a new one.
AtomicFile::AtomicFile(const std::filesystem::path& path, Readers readers)
    : path_(path), partial_(path.string() + ".partial") {
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail(ErrorCode::kInvalidArgument, "cannot write {}: it is {}", path_.string(),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  for (;;) {
    descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
                       readers == Readers::kOwner ? 0600 : 0666);
    if (descriptor_ < 0) fail_with_errno("write", path_.string());
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
    if (is_at(descriptor_, partial_)) break;
    close(descriptor_);
  }
  if (ftruncate(descriptor_, 0) != 0) {
    close(descriptor_);
    fail_with_errno("write", path_.string());
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  unlink(partial_.c_str());
  close(descriptor_);
}

void AtomicFile::write(std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t put = pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kLargestTransfer),
                               static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_with_errno("write", path_.string());
    offset += static_cast<std::uint64_t>(put);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(partial_.c_str(), path_.c_str()) != 0) {
    fail_with_errno("write", path_.string());
  }
  close(std::exchange(descriptor_, -1));
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(0, std::as_bytes(std::span(content)));
  file.commit();
}

}  // namespace kinglet
