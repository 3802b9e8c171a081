#include "tools/cli/terminal/interrupt.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.h"

namespace kinglet::cli {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

std::atomic<bool> interrupt_seen = false;
std::atomic<int> terminating_signal = 0;
std::atomic<Reply*> running_reply = nullptr;

void handle_signal(int signal) {
  if (int none = 0; signal != SIGINT && !terminating_signal.compare_exchange_strong(none, signal)) return;
  interrupt_seen = true;
  if (Reply* const reply = running_reply) reply->cancel();  // safe in a handler: it only sets a flag
}

}  // namespace

CatchInterrupts::CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = handle_signal;
  for (std::size_t index = 0; index < kSignals.size(); ++index) {
    sigaction(kSignals[index], nullptr, &previous_[index]);
    const bool is_under_nohup = kSignals[index] == SIGHUP && previous_[index].sa_handler == SIG_IGN;
    if (!is_under_nohup) sigaction(kSignals[index], &action, nullptr);
  }
}

CatchInterrupts::~CatchInterrupts() {
  for (std::size_t index = 0; index < kSignals.size(); ++index) {
    if (kSignals[index] == SIGINT || !terminating()) sigaction(kSignals[index], &previous_[index], nullptr);
  }
}

CancelOnInterrupt::CancelOnInterrupt(Reply& reply) { running_reply = &reply; }
CancelOnInterrupt::~CancelOnInterrupt() { running_reply = nullptr; }

bool interrupted() { return interrupt_seen; }

void clear_interrupt() { interrupt_seen = false; }

void fail_if_interrupted() {
  if (interrupted()) fail(ErrorCode::kCancelled, "interrupted");
}

bool terminating() { return terminating_signal != 0; }

int interrupt_status() { return 128 + (terminating() ? terminating_signal.load() : SIGINT); }

void interruptible_sleep(std::chrono::milliseconds duration) {
  constexpr std::chrono::milliseconds kSlice{50};
  for (; duration.count() > 0 && !interrupted(); duration -= kSlice) {
    std::this_thread::sleep_for(std::min(duration, kSlice));
  }
  fail_if_interrupted();
}

}  // namespace kinglet::cli
