// Standard output and standard error, unbuffered.
#pragma once

#include <string_view>

namespace kinglet::cli {

// Writes all of `bytes`, or returns false with errno set.
bool write_all(int descriptor, std::string_view bytes);

// To standard output. Fails if the text cannot be written.
void print(std::string_view text);

// To standard error: the text as it is, or as exactly one line after "note: " or "error: ".
void print_aside(std::string_view text);
void print_note(std::string_view message);
void print_error(std::string_view message);

}  // namespace kinglet::cli
