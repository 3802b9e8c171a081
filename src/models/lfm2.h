// The block that LFM2 and LFM3 share.
#pragma once

#include "models/decoder.h"

namespace kinglet::models {

// A short, gated convolution, with its input and output projections.
graph::ValueId lfm_convolution(Decoder& decoder, const Config& config, graph::ValueId input);

}  // namespace kinglet::models
