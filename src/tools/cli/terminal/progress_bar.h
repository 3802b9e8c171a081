// A progress bar on standard error, redrawn in place and shown only on a terminal.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "kinglet/types.h"

namespace kinglet::cli {

// It first appears after a moment, so that quick work does not flicker, and it erases itself.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void show(double done, std::string_view detail = {});
  void erase();

  // For the library's long calls: shows their progress, and cancels them after an interrupt.
  Progress callback();

 private:
  std::string label_;
  std::chrono::steady_clock::time_point drawn_at_;
  bool visible_ = false;
};

}  // namespace kinglet::cli
