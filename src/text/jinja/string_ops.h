// Python's str operations for Jinja. Each takes linear time, and every byte keeps its Origin.
#pragma once

#include <optional>

#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

constexpr std::size_t kNpos = std::string_view::npos;

enum class Side : std::uint8_t { kLeft, kRight, kBoth };

// The byte offset of the first match, or with kRight of the last one.
std::size_t find(Heap& heap, std::string_view text, std::string_view needle, Side from = Side::kLeft);

// The byte offset of a character, counted from the end if `index` is negative; kNowhere if out of range.
std::size_t offset_of(Heap& heap, Text text, std::int64_t index);

// `characters` and `separator` are a string, or none for whitespace. A negative `limit` is no limit.
Text strip(Heap& heap, Text text, const Value& characters, Side side);
List split(Heap& heap, Text text, const Value& separator, std::int64_t limit, Side from);
List split_lines(Heap& heap, Text text, bool keep_ends);
List split_characters(Heap& heap, Text text);
Text replace(Heap& heap, Text text, Text old, Text replacement, std::int64_t limit);

// Whether there are cased letters, and all are in the one case.
bool has_only_case(Heap& heap, Text text, bool upper);

// The whole of `text` as a number, whatever the locale.
std::optional<std::int64_t> parse_integer(std::string_view text, int base);
std::optional<double> parse_float(std::string_view text);

}  // namespace kinglet::text::jinja
