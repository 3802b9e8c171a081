// The built-in held-out text: about 1,000 tokens of prose and chat, for evaluation and never for calibration.
#pragma once

#include <span>
#include <string_view>

namespace kinglet::quantize {

std::string_view held_out_prose();
std::span<const std::string_view> held_out_chat();  // the user speaks first, and the two take turns

}  // namespace kinglet::quantize
