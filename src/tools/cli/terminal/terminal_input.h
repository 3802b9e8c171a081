// A minimal line editor for chat messages, with bracketed paste.
//
// The terminal's canonical mode cuts a line at 4,095 bytes, or 1,023 on macOS, and would make each pasted
// line a message, so it is switched off. libedit does not help here: it has no bracketed paste.
#pragma once

#include <csignal>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli {

// Owns standard input, which must be a terminal, for its whole lifetime: also between prompts, so that text
// pasted during a reply stays whole. Only one may exist at a time.
class TerminalInput {
 public:
  TerminalInput();
  TerminalInput(const TerminalInput&) = delete;
  TerminalInput& operator=(const TerminalInput&) = delete;
  ~TerminalInput();

  // Reads up to an Enter that was not pasted. None at the end of the input or after an interrupt. The caller
  // has already printed `prompt`.
  std::optional<std::string> read_message(std::string_view prompt);

 private:
  bool receive(int milliseconds);
  std::optional<char> next_byte();
  void consume_escape_sequence();
  void append(char byte);
  void erase_from(std::size_t start, std::string_view prompt);
  void flush_echo();

  CatchInterrupts interrupt_guard_;  // otherwise a signal would leave the terminal with echo off
  struct sigaction previous_suspend_{};
  std::string received_;
  std::size_t consumed_ = 0;  // bytes of `received_`
  bool has_ended_ = false;
  bool is_pasting_ = false;
  bool follows_cr_ = false;
  std::string message_;
  std::size_t echoed_ = 0;  // bytes of `message_`
};

}  // namespace kinglet::cli
