#include "text/marked_text.h"

#include <algorithm>

namespace kinglet::text {
namespace {

void add_range(std::vector<MarkedText::Range>& ranges, MarkedText::Range range) {
  if (range.begin == range.end) return;
  if (ranges.empty() || ranges.back().end != range.begin) return ranges.push_back(range);
  ranges.back().end = range.end;
}

auto first_ending_after(const std::vector<MarkedText::Range>& ranges, std::size_t at) {
  return std::ranges::upper_bound(ranges, at, {}, &MarkedText::Range::end);
}

}  // namespace

MarkedText& MarkedText::append_markup(std::string_view piece) {
  text += piece;
  return *this;
}

MarkedText& MarkedText::append_message(std::string_view piece) {
  add_range(message_ranges, {text.size(), text.size() + piece.size()});
  return append_markup(piece);
}

MarkedText& MarkedText::append(const MarkedText& other, std::size_t begin, std::size_t end) {
  end = std::min(end, other.text.size());
  for (auto range = first_ending_after(other.message_ranges, begin);
       range != other.message_ranges.end() && range->begin < end; ++range) {
    add_range(message_ranges, {text.size() + std::max(range->begin, begin) - begin,
                               text.size() + std::min(range->end, end) - begin});
  }
  return append_markup(std::string_view(other.text).substr(begin, end - begin));
}

bool MarkedText::has_message_bytes(Range range) const {
  const auto next = first_ending_after(message_ranges, range.begin);
  return next != message_ranges.end() && next->begin < range.end;
}

}  // namespace kinglet::text
