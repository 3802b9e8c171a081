// Ctrl-C. It ends the program at once, except while there is something to clean up or to go on with.
#pragma once

#include <chrono>
#include <csignal>

#include "kinglet/reply.h"

namespace kinglet::cli {

// While one lives, Ctrl-C only sets interrupted() and breaks off a read that is waiting.
class CatchInterrupts {
 public:
  CatchInterrupts();
  CatchInterrupts(const CatchInterrupts&) = delete;
  CatchInterrupts& operator=(const CatchInterrupts&) = delete;
  ~CatchInterrupts();

 private:
  struct sigaction previous_{};
};

// While one lives, a Ctrl-C that is caught also cancels the reply, which may be asleep.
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

// Sleeps, but fails as soon as there is an interrupt.
void pause_for(std::chrono::milliseconds duration);

}  // namespace kinglet::cli
