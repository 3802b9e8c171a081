#include "text/text_stream.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

}  // namespace

TextStream::TextStream(std::vector<std::string> stops, std::size_t reserve_bytes) {
  stops_.reserve(stops.size());
  for (std::string& stop : stops) {
    if (stop.empty()) fail(ErrorCode::kInvalidArgument, "a stop string is empty");
    require_utf8(stop, "a stop string");
    stops_.emplace_back(std::move(stop));
  }
  text_.reserve(reserve_bytes * kReplacement.size());  // every byte may be invalid
}

std::string_view TextStream::push(std::string_view token_bytes) {
  for (const char byte : token_bytes) decode(byte);
  return release();
}

std::string_view TextStream::finish() {
  if (!partial_.empty()) append(kReplacement);
  partial_.clear();
  for (KmpMatcher& stop : stops_) stop.reset();
  return release();
}

void TextStream::decode(char byte) {
  partial_ += byte;
  while (!partial_.empty()) {
    const Utf8Sequence sequence = first_sequence(partial_);
    if (sequence.state == Utf8Sequence::State::kIncomplete) return;
    append(sequence.state == Utf8Sequence::State::kValid ? partial_ : kReplacement);
    partial_.erase(0, sequence.length);
  }
}

void TextStream::append(std::string_view character) {
  if (stopped()) return;
  text_ += character;
  std::size_t stop_length = 0;
  for (KmpMatcher& stop : stops_) {
    // Both sides are valid UTF-8, so a match can end only at the character's last byte.
    for (const char byte : character) stop.feed(byte);
    if (!stop.complete() || stop.matched() <= stop_length) continue;
    stop_length = stop.matched();
    stop_ = static_cast<int>(&stop - stops_.data());
  }
  text_.resize(text_.size() - stop_length);
}

std::string_view TextStream::release() {
  std::size_t held = 0;
  if (!stopped()) {
    for (const KmpMatcher& stop : stops_) held = std::max(held, stop.matched());
  }
  const std::size_t begin = std::exchange(released_, text_.size() - held);
  return text().substr(begin);
}

}  // namespace kinglet::text
