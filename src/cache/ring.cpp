#include "cache/ring.h"

#include "cache/kv/sliding_window.h"

namespace kinglet::cache {
namespace {

class ConvolutionRing final : public graph::ConvolutionState, public Ring {
 public:
  // Each position takes a row of floats, so limiting a pass to 128 rows saves megabytes.
  static Shape shape_for(int taps) { return {taps - 1, taps - 1 + 128}; }
  static std::size_t bytes(int taps, int width) { return sizeof(float) * width * shape_for(taps).capacity; }

  ConvolutionRing(int taps, int width) : Ring(shape_for(taps)), width_(width), pages_(bytes(taps, width)) {}

  float* input(int position) override { return position < start() ? nullptr : row(place_of(position)); }
  void wipe(int place) override { std::fill_n(row(place), width_, 0.0F); }
  void for_each_run(int places, FunctionRef<void(std::span<std::byte>)> body) const override {
    body(std::as_writable_bytes(std::span(row(0), row(places))));
  }

 private:
  float* row(int place) const { return pages_.as<float>() + place * width_; }

  std::size_t width_;
  Pages pages_;
};

}  // namespace

std::unique_ptr<graph::LayerState> make_float_state(const kernels::Kernels& path, const graph::Graph& graph,
                                                    int layer, int slots) {
  const graph::Layer& own = graph.layers[layer];
  if (own.taps > 0) return std::make_unique<ConvolutionRing>(own.taps, graph.hidden_size());
  if (own.keeps_all()) return std::make_unique<FloatKvLayer>(path, own.attention, slots);
  return std::make_unique<FloatSlidingWindow>(path, own.attention);
}

std::unique_ptr<graph::LayerState> make_ring(const CacheConfig& design, int layer) {
  if (design.is_full() || design.graph->layers[layer].taps > 0)
    return make_float_state(*design.path, *design.graph, layer, 0);
  return std::make_unique<QuantizedSlidingWindow>(design, layer);
}

std::uint64_t ring_bytes(const CacheConfig& design, int layer) {
  const graph::Layer& own = design.graph->layers[layer];
  if (own.taps > 0) return ConvolutionRing::bytes(own.taps, design.graph->hidden_size());
  return design.is_full() ? FloatSlidingWindow::bytes(own.attention)
                          : QuantizedSlidingWindow::bytes(own.attention);
}

}  // namespace kinglet::cache
