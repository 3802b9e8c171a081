// Ring buffer for the state of a sliding-window or convolution layer. Each position has one slot, until a
// later position overwrites it.
#pragma once

#include <memory>
#include <span>

#include "base/function_ref.h"
#include "cache/cache.h"

namespace kinglet::cache {

class Ring {
 public:
  struct Shape {
    int lookback = 0;  // how many earlier positions a token needs
    int capacity = 0;  // lookback, plus the rows of one pass
  };

  explicit Ring(Shape shape) : shape_(shape) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  virtual ~Ring() = default;

  const Shape& shape() const { return shape_; }
  // The layer acts as if the text began there.
  void start_at(int position) { start_ = position; }

  // Call before these positions are written, or read after a copy.
  virtual void prepare(int /*first*/, int /*end*/) {}
  virtual void wipe(int slot) = 0;
  // Visits the byte ranges that hold the first `slots` slots.
  virtual void for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const = 0;

 protected:
  int start() const { return start_; }
  int slot_of(int position) const { return position % shape_.capacity; }

 private:
  Shape shape_;
  int start_ = 0;
};

// Any layer's state, in floats. A full-attention layer gets room for `slots` positions.
std::unique_ptr<graph::LayerState> make_float_state(const kernels::Kernels& path, const graph::Graph& graph,
                                                    int layer, int slots);

// These two are for sliding-window and convolution layers. The returned state is also a Ring.
std::unique_ptr<graph::LayerState> make_ring(const CacheConfig& config, int layer);
std::uint64_t ring_bytes(const CacheConfig& config, int layer);

}  // namespace kinglet::cache
