// Benchmarks prefill and decode speed in tokens a second, through the same calls that an app makes.
#pragma once

#include <cstdint>

#include "kinglet/model.h"

namespace kinglet::device {

struct SpeedOptions {
  int prompt = 512;   // tokens fed to an empty session
  int generate = 64;  // single steps, each with its logits
  int depth = 0;      // tokens in the KV cache before those steps
  int batch = 1;      // sessions that step together
  int runs = 3;
  SessionOptions session{};  // with a context of 0, as long as needed
};

// Medians over the runs, after a warm-up. A rate is 0 if its count is.
struct Speed {
  double prefill_tokens_per_s = 0;
  double decode_tokens_per_s = 0;     // of all sessions together
  std::uint64_t bytes_per_token = 0;  // of weights and cache that decoding reads
};

Speed measure_speed(const Model& model, const SpeedOptions& options);

// The options, with a context of 0 made as long as `tokens`, or as the model allows.
SessionOptions session_for(const Model& model, SessionOptions options, int tokens);

}  // namespace kinglet::device
