#include "cache/ring.h"

#include "cache/kv/sliding_window.h"
#include "cache/recurrent_state.h"

namespace kinglet::cache {
namespace {

class ConvolutionRing final : public graph::ConvolutionState, public Ring {
 public:
  // Each position takes a row of floats, so limiting a pass to 128 rows saves megabytes.
  static Shape shape_for(int taps) { return {taps - 1, taps - 1 + 128}; }
  static std::size_t bytes(int taps, int width) { return sizeof(float) * width * shape_for(taps).capacity; }

  ConvolutionRing(int taps, int width) : Ring(shape_for(taps)), width_(width), pages_(bytes(taps, width)) {}

  float* input(int position) override { return position < start() ? nullptr : row(slot_of(position)); }
  void wipe(int slot) override { std::fill_n(row(slot), width_, 0.0F); }
  void for_each_run(int slots, FunctionRef<void(std::span<std::byte>)> body) const override {
    body(std::as_writable_bytes(std::span(row(0), row(slots))));
  }

 private:
  float* row(int slot) const { return pages_.as<float>() + slot * width_; }

  std::size_t width_;
  Pages pages_;
};

}  // namespace

std::unique_ptr<graph::LayerState> make_float_state(const kernels::Kernels& path, const graph::Graph& graph,
                                                    int layer, int slots) {
  const graph::Layer& spec = graph.layers[layer];
  if (spec.recurrent.heads > 0) return std::make_unique<RecurrentLayerState>(spec);
  if (spec.taps > 0) return std::make_unique<ConvolutionRing>(spec.taps, graph.hidden_size());
  if (spec.is_full_attention()) return std::make_unique<FloatKvLayer>(path, spec.attention, slots);
  return std::make_unique<FloatSlidingWindow>(path, spec.attention);
}

std::unique_ptr<graph::LayerState> make_ring(const CacheConfig& config, int layer) {
  if (config.is_full() || config.graph->layers[layer].taps > 0)
    return make_float_state(*config.path, *config.graph, layer, 0);
  return std::make_unique<QuantizedSlidingWindow>(config, layer);
}

std::uint64_t ring_bytes(const CacheConfig& config, int layer) {
  const graph::Layer& spec = config.graph->layers[layer];
  if (spec.taps > 0) return ConvolutionRing::bytes(spec.taps, config.graph->hidden_size());
  return config.is_full() ? FloatSlidingWindow::bytes(spec.attention)
                          : QuantizedSlidingWindow::bytes(spec.attention);
}

}  // namespace kinglet::cache
