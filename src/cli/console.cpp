#include "cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>

#include "base/file.h"

namespace kinglet::cli {
namespace {

// Messages quote file names and servers, which could otherwise break the line or steer the terminal.
void print_line(std::string_view label, std::string_view message) {
  std::string line = std::string(label).append(message);
  std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < 0x20 || c == 0x7F; }, ' ');
  print_aside(line + '\n');
}

}  // namespace

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = write(descriptor, bytes.data(), bytes.size());
    if (put < 0 && errno != EINTR) return false;
    if (put > 0) bytes.remove_prefix(static_cast<std::size_t>(put));
  }
  return true;
}

void print(std::string_view text) {
  static const std::string name = "standard output";
  if (!write_all(STDOUT_FILENO, text)) fail_with_errno("write to", name);
}

// A failure here has nowhere to be reported.
void print_aside(std::string_view text) { write_all(STDERR_FILENO, text); }

void print_note(std::string_view message) { print_line("note: ", message); }

void print_error(std::string_view message) { print_line("error: ", message); }

}  // namespace kinglet::cli
