#include "cli/interrupt.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.h"

namespace kinglet::cli {
namespace {

std::atomic<bool> interrupt_seen = false;
std::atomic<Reply*> running_reply = nullptr;

void note_interrupt(int /*signal*/) {
  interrupt_seen = true;
  if (Reply* const reply = running_reply) reply->cancel();  // which only sets a flag
}

}  // namespace

CatchInterrupts::CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = note_interrupt;
  sigaction(SIGINT, &action, &previous_);
}

CatchInterrupts::~CatchInterrupts() { sigaction(SIGINT, &previous_, nullptr); }

CancelOnInterrupt::CancelOnInterrupt(Reply& reply) { running_reply = &reply; }
CancelOnInterrupt::~CancelOnInterrupt() { running_reply = nullptr; }

bool interrupted() { return interrupt_seen; }

void forget_interrupt() { interrupt_seen = false; }

void fail_if_interrupted() {
  if (interrupted()) fail(ErrorCode::kCancelled, "interrupted");
}

void pause_for(std::chrono::milliseconds duration) {
  constexpr std::chrono::milliseconds kSlice{50};
  for (; duration.count() > 0 && !interrupted(); duration -= kSlice) {
    std::this_thread::sleep_for(std::min(duration, kSlice));
  }
  fail_if_interrupted();
}

}  // namespace kinglet::cli
