// Unbuffered standard output and standard error. Control characters are escaped for a terminal, while a pipe
// or a file gets the exact bytes.
#pragma once

#include <string_view>

namespace kinglet::cli {

// Writes all of `bytes`, or returns false with errno set.
bool write_all(int descriptor, std::string_view bytes);

// To standard output. Fails if the text cannot be written.
void print(std::string_view text);

// To standard error: the text, or exactly one line after "note: " or "error: ".
void print_stderr(std::string_view text);
void print_note(std::string_view message);
void print_error(std::string_view message);

// Replaces the line that the cursor is in on standard error, which must be a terminal.
void redraw_line(std::string_view text);

}  // namespace kinglet::cli
