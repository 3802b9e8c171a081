#include "tools/cli/terminal/piped_input.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kIdleSeconds = 2;

bool becomes_readable(int milliseconds) {
  pollfd poll_fd = {STDIN_FILENO, POLLIN, 0};
  return poll(&poll_fd, 1, milliseconds) != 0;
}

// This process and its ancestors.
std::set<pid_t> self_and_ancestors() {
  std::set<pid_t> ids;
  for (pid_t id = getpid(); id > 0 && ids.insert(id).second;) {
    const Result<std::string> status =
        guarded([&] { return read_file(fmt::format("/proc/{}/status", id), 1_MB); });
    const std::size_t at = status ? status->find("\nPPid:") : std::string::npos;
    id = at == std::string::npos ? 0 : static_cast<pid_t>(std::strtol(&(*status)[at + 6], nullptr, 10));
  }
  return ids;
}

bool writes_to(const fs::path& process, const fs::path& pipe) {
  std::error_code error;
  for (fs::directory_iterator link(process / "fd", error), end; !error && link != end;
       link.increment(error)) {
    std::error_code closed;
    if (fs::read_symlink(*link, closed) == pipe &&
        (fs::symlink_status(*link, closed).permissions() & fs::perms::owner_write) != fs::perms::none) {
      return true;
    }
  }
  return false;
}

// Whether a silent pipe comes from an earlier command of a pipeline, which will end, and not from a parent
// such as ssh or a job runner, which may hold it open forever. Without /proc, it assumes a pipeline if
// standard error is a terminal.
bool has_producer() {
  std::error_code error;
  const fs::path pipe = fs::read_symlink("/proc/self/fd/0", error);
  if (error) return isatty(STDERR_FILENO) != 0;
  const std::set<pid_t> ancestors = self_and_ancestors();
  for (fs::directory_iterator process("/proc", error), end; !error && process != end;
       process.increment(error)) {
    const auto id = static_cast<pid_t>(std::strtol(process->path().filename().c_str(), nullptr, 10));
    if (id > 0 && !ancestors.contains(id) && getsid(id) == getsid(0) && writes_to(*process, pipe))
      return true;
  }
  return false;
}

bool has_piped_input() {
  struct stat status{};
  if (was_standard_input_read() || fstat(STDIN_FILENO, &status) != 0) return false;
  // A file that is partly read belongs to a loop such as `while read`.
  if (S_ISREG(status.st_mode)) return lseek(STDIN_FILENO, 0, SEEK_CUR) == 0;
  if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode)) return false;
  if (becomes_readable(1000 * kIdleSeconds) || has_producer() || becomes_readable(0)) return true;
  print_note(fmt::format(
      "standard input was silent for {} seconds, and is left out. To skip the wait, add < /dev/null.",
      kIdleSeconds));
  return false;
}

std::string read_standard_input() {
  std::string bytes;
  std::array<char, 16384> buffer{};
  for (;;) {
    becomes_readable(-1);  // it may be non-blocking
    const ssize_t got = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (got == 0) return bytes;
    if (got < 0 && errno != EINTR && errno != EAGAIN) fail_with_errno("read", "standard input");
    if (got > 0) bytes.append(buffer.data(), static_cast<std::size_t>(got));
    if (bytes.size() > kMaxTextBytes)
      fail(ErrorCode::kTooLarge, "standard input is longer than the limit of {} bytes",
           with_commas(kMaxTextBytes));
  }
}

}  // namespace

std::string read_prompt(const TextSource& source, LineEnds line_ends) {
  std::string text = read_text(source, line_ends);
  if (!source.text || !has_piped_input()) return text;
  std::string piped = decode_text(read_standard_input(), "standard input", LineEnds::kUnix);
  piped.erase(piped.find_last_not_of(" \t\n") + 1);
  return piped + (piped.empty() || text.empty() ? "" : "\n\n") + text;
}

}  // namespace kinglet::cli
