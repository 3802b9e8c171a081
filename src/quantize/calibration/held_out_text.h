// About 1,000 tokens of prose and conversation that nothing is calibrated on, for measuring a packed model.
#pragma once

#include <span>
#include <string_view>

namespace kinglet::quantize {

std::string_view held_out_prose();
std::span<const std::string_view> held_out_chat();  // the user speaks first, and the two take turns

}  // namespace kinglet::quantize
