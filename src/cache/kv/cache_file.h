// Writes and reads a CompressingCache's sections of a saved session. docs/reference/file-format.md gives the
// format.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/layout.h"

namespace kinglet::cache {

struct SavedHeads {
  PositionMap position_map;
  std::vector<Head> heads;             // read-only views of the file
  std::uint64_t bytes = 0;             // the budget that it had
  std::uint64_t compressed_under = 0;  // Compression::budget
};

void save_heads(format::ContainerWriter& file, const PositionMap& position_map, std::span<const Head> heads,
                std::uint64_t bytes, std::uint64_t compressed_under);
// None if the file holds another kind of cache. Checks every number that is used as a size or an index.
std::optional<SavedHeads> read_heads(const format::Container& file, const CacheLayout& layout, int length);

}  // namespace kinglet::cache
