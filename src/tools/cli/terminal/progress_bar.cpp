#include "tools/cli/terminal/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr std::size_t kBarWidth = 20;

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
  redraw_line(fmt::format("[{}] {:3}% {} {}", bar, static_cast<int>(done * 100), label_, detail));
  visible_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(visible_, false)) redraw_line("");
}

Progress ProgressBar::callback() {
  return [this](double done) {
    show(done);
    return !interrupted();
  };
}

}  // namespace kinglet::cli
