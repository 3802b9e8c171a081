// Serializes a saved Chat or Session, except for the KV cache's sections. See docs/reference/file-format.md.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "format/container.h"
#include "runtime/conversation.h"

namespace kinglet::runtime {

constexpr format::FileKind kStateFile = {2, 2, "saved chat",
                                         "Use an earlier copy, or delete it and start anew"};

// The first section, as it is stored. A stream's reader needs it before the directory has arrived.
struct StateSummary {
  std::uint64_t model;             // Container::identity() of the packed file
  std::uint64_t tokenizer;         // the checksum of its section there
  std::uint64_t transcript_bytes;  // of the sections between this one and the cache's
  std::uint32_t done;              // tokens that have been run
  std::uint16_t is_chat;
  std::uint16_t compression_reported;
  std::uint64_t variant;       // SequenceCache::identity()
  std::uint64_t virtual_done;  // virtual tokens in the cache, before the others
};

struct SavedState {
  StateSummary summary{};
  std::vector<Token> tokens;
  std::span<const float> logits;  // inside the file; empty if there were none
  std::vector<Message> messages;
  std::optional<LocalTime> date;  // these two are a chat's, and not in version 1
  std::vector<Tool> tools;
  std::optional<PausedReply> reply;
  // The logits, or a chat's tokens, are damaged and left out. What remains is enough to recompute them.
  bool needs_rebuilding = false;
};

void write_state(format::ContainerWriter& file, const Conversation& conversation,
                 const std::optional<PausedReply>& reply);
// Checks these sections' checksums, and all else that does not depend on the model.
SavedState read_state(const format::Container& file);

}  // namespace kinglet::runtime
