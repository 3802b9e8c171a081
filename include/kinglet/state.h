// Saving a Chat or a Session to a stream, which the app may encrypt, and what restoring one reports.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "kinglet/types.h"

namespace kinglet {

// Both run on the calling thread, and must not use the model or its sessions. Other threads go on meanwhile,
// unless they need the memory of the KV cache that is being saved or restored.
//
// Takes the next bytes. Returning false ends the call with ErrorCode::kIo.
using StateWriter = std::function<bool(std::span<const std::byte> bytes)>;
// Fills the start of `room` and returns how much, or 0 if there is no more. It is never asked for bytes past
// the state's end.
using StateReader = std::function<std::size_t(std::span<std::byte> room)>;

struct Restored {
  // The saved cache was of no use: it is damaged, cannot fit, or came from another packed model or another
  // kind of cache. The history is read again when it is next needed, so what follows may differ from the
  // original.
  bool rebuilt = false;
  bool has_reply = false;  // it was saved in mid-reply: see resume()
  // It was saved under other adapters or scales than are set now, which is one reason for `rebuilt`.
  bool other_adapters = false;
  std::vector<Tool> tools{};  // that the saved chat had. The one that restores it keeps its own.
};

}  // namespace kinglet
