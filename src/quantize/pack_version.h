#pragma once

namespace kinglet {

// Raise it when packing would give a better file than before, so that the command's cached packs are made
// again.
constexpr int kPackVersion = 5;

}  // namespace kinglet
