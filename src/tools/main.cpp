// The `kinglet` command: runs a subcommand, and turns errors into a message and an exit status.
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
  // Ignore these signals, so that a closed pipe or a file size limit is an ordinary write error.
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
    // After SIGHUP, the error is often just a failed write to the closed terminal.
    return interrupted || kinglet::cli::terminating() ? kinglet::cli::interrupt_status() : status_on_failure;
  }
}
