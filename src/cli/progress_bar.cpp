#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "cli/console.h"
#include "cli/interrupt.h"

namespace kinglet::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr std::size_t kBarWidth = 20;

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string label)
    : label_(std::move(label)), drawn_at_(std::chrono::steady_clock::now()) {}

void ProgressBar::show(double done, std::string_view detail) {
  const auto now = std::chrono::steady_clock::now();
  if (now - drawn_at_ < kRedrawInterval || isatty(STDERR_FILENO) == 0) return;
  drawn_at_ = now;
  done = std::clamp(done, 0.0, 1.0);
  std::string bar(static_cast<std::size_t>(done * kBarWidth), '#');
  bar.resize(kBarWidth, '.');
  const std::string line = fmt::format("[{}] {:3}% {} {}", bar, static_cast<int>(done * 100), label_, detail);
  print_aside(fmt::format("\r{}\x1b[K", line.substr(0, terminal_width() - 1)));  // a wrapped line would stay
  visible_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(visible_, false)) print_aside("\r\x1b[K");
}

Progress ProgressBar::callback() {
  return [this](double done) {
    show(done);
    return !interrupted();
  };
}

}  // namespace kinglet::cli
