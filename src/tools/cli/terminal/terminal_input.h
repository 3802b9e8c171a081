// Messages typed or pasted at a terminal.
//
// The terminal's own line editing cuts a line at 4,095 bytes, or 1,023 on macOS, and takes each line of a
// paste for a message. So it is switched off, and the terminal is asked to bracket pastes. libedit does not
// help here: it knows nothing of those brackets.
#pragma once

#include <csignal>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli {

// Has standard input, which must be a terminal, for as long as it lives: also between prompts, so that what
// is pasted during a reply stays whole. Only one may live at a time.
class TerminalInput {
 public:
  TerminalInput();
  TerminalInput(const TerminalInput&) = delete;
  TerminalInput& operator=(const TerminalInput&) = delete;
  ~TerminalInput();

  // Up to an Enter that was not pasted. None at the end of the input or after an interrupt. The caller has
  // printed `prompt`.
  std::optional<std::string> read_message(std::string_view prompt);

 private:
  bool receive(int milliseconds);
  std::optional<char> next_byte();
  void take_escape_sequence();
  void append(char byte);
  void erase_from(std::size_t start, std::string_view prompt);
  void flush_echo();

  CatchInterrupts catching_;  // or a signal would leave the terminal without its echo
  struct sigaction previous_suspend_{};
  std::string received_;
  std::size_t taken_ = 0;  // of `received_`
  bool has_ended_ = false;
  bool is_pasting_ = false;
  bool follows_return_ = false;
  std::string message_;
  std::size_t echoed_ = 0;  // of `message_`
};

}  // namespace kinglet::cli
