#include "tools/cli/terminal/terminal_input.h"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "text/utf8.h"
#include "tools/cli/data/text_input.h"
#include "tools/cli/environment.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

constexpr char kEscape = '\x1b';
constexpr std::string_view kPasteStart = "[200~";  // these two follow an escape
constexpr std::string_view kPasteEnd = "[201~";
constexpr int kPollMilliseconds = 200;
constexpr int kSequenceMilliseconds = 500;  // an ESC with nothing after it by then is the Escape key

// Global, since the SIGTSTP handler needs them too.
termios original_mode{};
int tty_output = -1;  // for non-blocking writes to the terminal; stdout and stderr may be redirected
bool has_bracketed_paste = false;
std::atomic<bool> is_tty_stalled = false;

// Gives up on a terminal that is too busy sending a paste to read its echo, which would deadlock.
void write_to_tty(std::string_view bytes) {
  while (!bytes.empty()) {
    pollfd poll_fd = {tty_output, POLLOUT, 0};
    is_tty_stalled = tty_output < 0 || poll(&poll_fd, 1, is_tty_stalled ? 0 : 1000) == 0;
    if (is_tty_stalled) return;
    const ssize_t written = write(tty_output, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void echo(std::string_view bytes) {
  if ((original_mode.c_lflag & ECHO) != 0) write_to_tty(bytes);
}

bool enter_raw_mode() {
  termios mode = original_mode;
  mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | IEXTEN);
  mode.c_iflag &= ~static_cast<tcflag_t>(ICRNL);
  mode.c_cc[VMIN] = 1;
  mode.c_cc[VTIME] = 0;
  if (tcsetattr(STDIN_FILENO, TCSANOW, &mode) != 0) return false;
  if (has_bracketed_paste) write_to_tty("\x1b[?2004h");
  return true;
}

void leave_raw_mode() {
  if (has_bracketed_paste) write_to_tty("\x1b[?2004l");
  tcsetattr(STDIN_FILENO, TCSANOW, &original_mode);
}

// The Ctrl-Z handler: restores the terminal's mode for the shell, and enters raw mode again on resume.
void suspend(int /*signal*/) {
  const int saved = errno;
  leave_raw_mode();
  struct sigaction stop{};
  struct sigaction previous{};
  stop.sa_handler = SIG_DFL;
  sigaction(SIGTSTP, &stop, &previous);
  raise(SIGTSTP);
  sigaction(SIGTSTP, &previous, nullptr);
  enter_raw_mode();
  errno = saved;
}

bool is_key(char byte, int key) {
  return original_mode.c_cc[key] != _POSIX_VDISABLE && static_cast<cc_t>(byte) == original_mode.c_cc[key];
}

std::size_t last_character(std::string_view text) {
  return text.empty() ? 0 : text::character_start(text, text.size() - 1);
}

// The offset of the last word. With no space before it, npos + 1 gives 0.
std::size_t last_word(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\n") + 1).find_last_of(" \t\n") + 1;
}

int columns_of(std::string_view text) {
  int columns = 0;
  while (!text.empty()) {
    const text::Utf8Sequence next = text::first_sequence(text);
    columns += utf8proc_charwidth(static_cast<utf8proc_int32_t>(next.code_point));
    text.remove_prefix(next.length);
  }
  return columns;
}

}  // namespace

TerminalInput::TerminalInput() {
  if (tcgetattr(STDIN_FILENO, &original_mode) != 0) fail_with_errno("read", "standard input");
  const char* name = ttyname(STDIN_FILENO);
  tty_output = name == nullptr ? -1 : open(name, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (tty_output < 0) tty_output = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);  // after su, open() is denied
  has_bracketed_paste = env_variable({"TERM"}) != "dumb";
  if (!enter_raw_mode()) {
    close(tty_output);
    fail_with_errno("read", "standard input");
  }
  // Linux keeps a Ctrl-D that was typed before the switch as a NUL.
  if (receive(0)) std::ranges::replace(received_, '\0', static_cast<char>(original_mode.c_cc[VEOF]));

  struct sigaction action{};
  action.sa_handler = suspend;
  action.sa_flags = SA_NODEFER | SA_RESTART;
  sigaction(SIGTSTP, nullptr, &previous_suspend_);
  if (previous_suspend_.sa_handler != SIG_IGN) sigaction(SIGTSTP, &action, nullptr);
}

TerminalInput::~TerminalInput() {
  sigaction(SIGTSTP, &previous_suspend_, nullptr);
  leave_raw_mode();
  close(tty_output);
}

// Appends to `received_`, if input arrives in time. A read error (a closed terminal) ends the input.
bool TerminalInput::receive(int milliseconds) {
  pollfd poll_fd = {STDIN_FILENO, POLLIN, 0};
  if (has_ended_ || poll(&poll_fd, 1, milliseconds) <= 0) return false;
  std::array<char, 4096> buffer{};
  const ssize_t got = read(STDIN_FILENO, buffer.data(), buffer.size());
  has_ended_ = got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN);
  if (got <= 0) return false;
  received_.erase(0, std::exchange(consumed_, 0)).append(buffer.data(), static_cast<std::size_t>(got));
  return true;
}

std::optional<char> TerminalInput::next_byte() {
  while (!interrupted() && consumed_ == received_.size() && !has_ended_) {
    flush_echo();
    receive(kPollMilliseconds);
  }
  if (interrupted() || consumed_ == received_.size()) return std::nullopt;
  return received_[consumed_++];
}

// In a paste, every sequence but kPasteEnd is text. Outside one, key sequences such as arrows are dropped.
void TerminalInput::consume_escape_sequence() {
  const auto peek = [&](std::size_t offset) {
    if (consumed_ + offset >= received_.size()) receive(kSequenceMilliseconds);
    return consumed_ + offset < received_.size() ? received_[consumed_ + offset] : '\0';
  };
  std::size_t length = 0;
  if (peek(0) == '[' || peek(0) == 'O') {
    for (length = 1; peek(length) >= ' ' && peek(length) < '@';) ++length;
    if (peek(length) >= '@' && peek(length) <= '~') ++length;
  }
  const std::string_view sequence = std::string_view(received_).substr(consumed_, length);
  if (is_pasting_ && sequence != kPasteEnd) return append(kEscape);
  is_pasting_ = sequence == kPasteStart;
  consumed_ += length;
}

void TerminalInput::append(char byte) {
  if (message_.size() == kMaxTextBytes) {
    fail(ErrorCode::kTooLarge, "the message is longer than the limit of {} bytes",
         with_commas(kMaxTextBytes));
  }
  message_ += byte;
}

// Echoes the new part of the message, except for an incomplete UTF-8 sequence at its end.
void TerminalInput::flush_echo() {
  std::string_view pending = std::string_view(message_).substr(echoed_);
  if (pending.empty()) return;
  const std::size_t last = last_character(pending);
  if (text::first_sequence(pending.substr(last)).state == text::Utf8Sequence::State::kIncomplete)
    pending = pending.substr(0, last);
  echo(escape_controls(pending));
  echoed_ += pending.size();
}

void TerminalInput::erase_from(std::size_t start, std::string_view prompt) {
  const std::string shown =
      start < echoed_ ? escape_controls(std::string_view(message_).substr(start, echoed_ - start)) : "";
  message_.resize(start);
  echoed_ = std::min(echoed_, start);
  if (shown.find_first_of("\n\t") == std::string::npos) {
    for (int column = columns_of(shown); column > 0; --column) echo("\b \b");
    return;
  }
  // The cursor cannot back over newlines or tabs, so the last line is redrawn.
  echo(fmt::format("\n{}", prompt));
  echoed_ = message_.rfind('\n') + 1;
}

std::optional<std::string> TerminalInput::read_message(std::string_view prompt) {
  message_.clear();
  echoed_ = 0;
  while (const std::optional<char> next = next_byte()) {
    const char byte = *next;
    if (std::exchange(follows_cr_, byte == '\r') && byte == '\n') continue;
    const bool ends_line = byte == '\r' || byte == '\n';
    if (byte == kEscape) {
      consume_escape_sequence();
    } else if (is_pasting_) {
      append(ends_line ? '\n' : byte);
    } else if (is_key(byte, VEOF) && message_.empty()) {
      return std::nullopt;
    } else if (ends_line || is_key(byte, VEOF)) {
      flush_echo();
      echo("\n");
      message_.erase(message_.find_last_not_of('\n') + 1);
      return std::exchange(message_, {});
    } else if (is_key(byte, VERASE) || byte == '\b' || byte == '\x7f') {
      erase_from(last_character(message_), prompt);
    } else if (is_key(byte, VWERASE)) {
      erase_from(last_word(message_), prompt);
    } else if (is_key(byte, VKILL)) {
      erase_from(0, prompt);
    } else {
      append(byte);
    }
  }
  if (std::exchange(is_pasting_, false)) consumed_ = received_.size();
  return std::nullopt;
}

}  // namespace kinglet::cli
