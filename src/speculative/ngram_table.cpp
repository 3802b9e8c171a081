#include "speculative/ngram_table.h"

#include <algorithm>

namespace kinglet::speculative {

static_assert(sizeof(NgramEntry) == 32);

// Contexts whose keys collide share an entry, which costs only a wrong draft.
std::uint32_t NgramEntry::key_of(std::span<const Token> context) {
  return static_cast<std::uint32_t>(format::checksum_of(std::as_bytes(context)));
}

NgramTable NgramTable::read(const format::Container& file, int vocabulary) {
  if (!file.contains(kNgramSection)) return {};
  if (file.section(kNgramSection).size % sizeof(NgramEntry) != 0)
    file.fail_damaged("its n-gram table has the wrong size");
  return {file.unchecked_array<NgramEntry>(kNgramSection), vocabulary};
}

Candidates NgramTable::after(std::span<const Token> context) const {
  const std::uint32_t key = NgramEntry::key_of(context);
  const auto entry = std::ranges::lower_bound(entries_, key, {}, &NgramEntry::key);
  Candidates candidates;
  if (entry == entries_.end() || entry->key != key) return candidates;
  const auto count = static_cast<float>(entry->count);
  for (const std::uint32_t packed : entry->tokens) {
    const auto token = static_cast<Token>(packed % (1U << NgramEntry::kTokenBits));
    const float probability = static_cast<float>(packed >> NgramEntry::kTokenBits) / NgramEntry::kCertain;
    if (probability > 0 && token < vocabulary_) candidates.add({token, probability * count / (count + 1)});
  }
  return candidates;
}

}  // namespace kinglet::speculative
