// The loaded draft head behind a SharedDraft handle, and helpers for a session's DraftOptions.
#pragma once

#include "base/pages.h"
#include "kinglet/model.h"
#include "runtime/reservation.h"
#include "speculative/draft_head.h"

namespace kinglet::runtime {

struct OpenDraft {
  Reservation reservation;
  Pages pages;
  std::unique_ptr<const speculative::DraftModel> model;  // borrows from `pages` and the engine
};

// Refuses a draft of another engine, or two drafters at once.
void check_draft_options(const Engine& engine, const DraftOptions& options);

// For options that have been checked. Null, or 0, without a shared draft.
std::unique_ptr<speculative::DraftHead> make_draft_head(Engine& engine, const DraftOptions& options);
std::uint64_t draft_head_bytes(Engine& engine, const DraftOptions& options);  // for each session
MemoryUse draft_file_memory(const DraftOptions& options);  // already in the draft's Reservation

}  // namespace kinglet::runtime
