// Estimates how much repetition a prompt asks for ("say it 100 times"), for LoopGuard. It errs on the high
// side, so that a reply is not cut off wrongly.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kinglet::runtime {

// Any byte of a character beyond ASCII counts.
inline bool is_letter(char byte) {
  return static_cast<unsigned char>(byte) >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

class RequestedRepeats {
 public:
  static constexpr std::size_t kMaxTextBytes = 1 << 16;  // only this much of the text's end is read

  // `text` is the prompt's text, and `schemas` are those of the reply and of the tools.
  RequestedRepeats(std::string text, std::string_view schemas);

  // The repeats allowed for `sample`: any "100 times" in the request. If the sample's words all occur in the
  // request, then also any other number in it, or how often those words occur there.
  int for_sample(std::string_view sample) const;
  int for_numbered_lines() const { return largest_count_; }
  int by_schemas() const { return by_schemas_; }

 private:
  void read_numbers();

  std::string text_;  // in lower case
  int times_ = 0;
  int largest_count_ = 0;  // of all its numbers but those that are likely years or lengths
  int largest_ = 0;
  int by_schemas_ = 0;
};

}  // namespace kinglet::runtime
