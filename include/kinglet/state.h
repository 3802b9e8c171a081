// Saving a Chat or a Session to a stream, which the app may encrypt, and what restoring one reports.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "kinglet/types.h"

namespace kinglet {

// Both callbacks run on the calling thread, and must not use the model or its sessions. Other threads keep
// running, unless they need the memory of the KV cache that is being saved or restored.
//
// Receives the next bytes. Returning false ends the call with ErrorCode::kIo.
using StateWriter = std::function<bool(std::span<const std::byte> bytes)>;
// Fills the start of `room` and returns the number of bytes, or 0 if there are no more. It is never asked for
// bytes past the state's end.
using StateReader = std::function<std::size_t(std::span<std::byte> room)>;

struct Restored {
  // The saved KV cache was unusable: it is damaged, does not fit, or came from another packed model or
  // another kind of cache. The history is prefilled again when it is next needed, so later output may differ
  // from the original's.
  bool rebuilt = false;
  bool has_reply = false;  // it was saved in mid-reply: see resume()
  // It was saved under other adapters or scales than are set now, which is one reason for `rebuilt`.
  bool other_adapters = false;
  std::vector<Tool> tools{};  // the saved chat's. The chat that restores it keeps its own.
};

}  // namespace kinglet
