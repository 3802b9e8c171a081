// Ctrl-C, SIGTERM and SIGHUP. They end the program at once, except while there is something to save or to go
// on with.
#pragma once

#include <array>
#include <chrono>
#include <csignal>

#include "kinglet/reply.h"

namespace kinglet::cli {

// While one lives, they only set interrupted() and break off a read that is waiting.
class CatchInterrupts {
 public:
  CatchInterrupts();
  CatchInterrupts(const CatchInterrupts&) = delete;
  CatchInterrupts& operator=(const CatchInterrupts&) = delete;
  ~CatchInterrupts();

 private:
  std::array<struct sigaction, 3> previous_{};
};

// While one lives, an interrupt that is caught also cancels the reply, which may be asleep.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(Reply& reply);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();
};

bool interrupted();
void forget_interrupt();
void fail_if_interrupted();  // with ErrorCode::kCancelled

// Whether SIGTERM or SIGHUP has come: the program must save its work and end. It is never forgotten. Only the
// first counts as an interrupt, since a closing terminal and timeout(1) both signal twice.
bool terminating();
int interrupt_status();  // 128 and the signal's number, as a shell would report it

// Sleeps, but fails as soon as there is an interrupt.
void pause_for(std::chrono::milliseconds duration);

}  // namespace kinglet::cli
