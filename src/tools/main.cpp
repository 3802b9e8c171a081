#include <csignal>

#include "base/error.h"
#include "tools/cli/command_line.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"

namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

}  // namespace

int main(int argc, char** argv) {
  // A closed pipe and a limit on file sizes are failed writes like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  int status_on_failure = kBadUsage;
  try {
    const auto invocation = kinglet::cli::parse_command_line(argc, argv);
    status_on_failure = kFailed;
    return invocation ? invocation->run(invocation->arguments) : 0;
  } catch (...) {
    const kinglet::Error error = kinglet::current_error();
    const bool interrupted = error.code() == kinglet::ErrorCode::kCancelled;
    kinglet::cli::print_error(interrupted ? "interrupted" : error.message());
    // After a hangup, the failure is often a write to the terminal that has gone.
    return interrupted || kinglet::cli::terminating() ? kinglet::cli::interrupt_status() : status_on_failure;
  }
}
