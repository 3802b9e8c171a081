// Signal handling for Ctrl-C (SIGINT), SIGTERM and SIGHUP. They end the program at once, except while it has
// work to save or a chat to continue.
#pragma once

#include <array>
#include <chrono>
#include <csignal>

#include "kinglet/reply.h"

namespace kinglet::cli {

// While one is in scope, these signals only set interrupted() and abort a blocking read.
class CatchInterrupts {
 public:
  CatchInterrupts();
  CatchInterrupts(const CatchInterrupts&) = delete;
  CatchInterrupts& operator=(const CatchInterrupts&) = delete;
  ~CatchInterrupts();

 private:
  std::array<struct sigaction, 3> previous_{};
};

// While one is in scope, a caught signal also cancels the reply, which may be sleeping.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(Reply& reply);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();
};

bool interrupted();
void clear_interrupt();
void fail_if_interrupted();  // with ErrorCode::kCancelled

// Whether SIGTERM or SIGHUP has arrived: the program must save its work and exit. It is never cleared. Only
// the first counts as an interrupt, since a closing terminal and timeout(1) both signal twice.
bool terminating();
int interrupt_status();  // 128 + the signal number, as a shell reports it

// Sleeps, but fails as soon as there is an interrupt.
void interruptible_sleep(std::chrono::milliseconds duration);

}  // namespace kinglet::cli
