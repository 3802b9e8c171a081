// The blocks that LFM2, LFM2-MoE and LFM3 share.
#pragma once

#include "models/decoder.h"

namespace kinglet::models {

// A short, gated convolution, with its input and output projections.
graph::ValueId lfm_convolution(Decoder& decoder, const Config& config, graph::ValueId input);
graph::ValueId lfm_mlp(Decoder& decoder, graph::ValueId input, int width);

// LFM2's layers, with this block after each one's convolution or attention.
using LfmFeedForward = graph::ValueId (*)(Decoder& decoder, const Config& config, graph::ValueId input);
graph::Graph build_lfm2_with(const Config& given, LfmFeedForward feed_forward);

}  // namespace kinglet::models
