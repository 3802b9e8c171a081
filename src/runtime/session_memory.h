// Resolves a session's options against a model: its SequenceShape, and the memory that the two need together.
#pragma once

#include "runtime/engine.h"

namespace kinglet::runtime {

// A full() cache's default context shrinks to fit `available` bytes, if it can. The first `system_tokens` are
// attention sinks too.
SequenceShape resolve_shape(Engine& engine, const SessionOptions& options, std::uint64_t available,
                            int system_tokens = 0);

MemoryUse estimate_memory(Engine& engine, const SessionOptions& options);
// Refuses a budget that is too small for a session.
void set_memory(Engine& engine, std::uint64_t bytes);

}  // namespace kinglet::runtime
