// A model's n-gram table: its mean next-token prediction after frequent contexts of 1 to 3 tokens. The packer
// makes it from the model's own replies, and it is used in place in the model's file.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "format/container.h"
#include "speculative/candidates.h"

namespace kinglet::speculative {

constexpr std::string_view kNgramSection = "ngrams";

// As it is stored. Entries are sorted by key.
struct NgramEntry {
  static constexpr int kMaxOrder = 3;
  static constexpr int kTokenBits = 22;
  static constexpr std::uint32_t kCertain = (1U << (32 - kTokenBits)) - 1;

  static std::uint32_t key_of(std::span<const Token> context);

  std::uint32_t key = 0;
  std::uint32_t count = 0;  // of the predictions that were averaged
  // Each is a token, and above it a probability out of kCertain, which is 0 if it is unused.
  std::array<std::uint32_t, 6> tokens{};
};

class NgramTable {
 public:
  NgramTable() = default;
  NgramTable(std::span<const NgramEntry> entries, int vocabulary)
      : entries_(entries), vocabulary_(vocabulary) {}
  // Empty if the file has none. It neither reads nor verifies the entries.
  static NgramTable read(const format::Container& file, int vocabulary);

  // The probabilities are discounted for a context that was seldom seen.
  Candidates after(std::span<const Token> context) const;

 private:
  std::span<const NgramEntry> entries_;
  int vocabulary_ = 0;
};

}  // namespace kinglet::speculative
