// An endless prefill or decode workload on random tokens, for timing and energy measurements.
#pragma once

#include <list>
#include <random>

#include "runtime/sequence.h"

namespace kinglet::device {

class Workload {
 public:
  struct Shape {
    runtime::Phase phase = runtime::Phase::kDecoding;
    int tokens = 0;  // of each prompt, or in the cache before decoding; no more than the model was trained on
    int batch = 1;
  };

  // For decoding, prefills the context first, and polls `stop` meanwhile.
  Workload(const std::shared_ptr<runtime::Engine>& engine, const Shape& shape, FunctionRef<bool()> stop = {});

  bool pass(FunctionRef<bool()> stop = {});  // false if it was stopped
  bool is_mid_prefill() const { return sequences_.front().pending() > 0; }
  void restart();
  PhaseTraffic traffic() const;  // all of the engine's, in this phase

 private:
  void queue(runtime::Sequence& sequence, int count);

  Shape shape_;
  int start_ = 0;  // the length that each sequence rewinds to,
  int end_ = 0;    // once it has this one
  std::minstd_rand rng_;
  std::list<runtime::Sequence> sequences_;
};

}  // namespace kinglet::device
