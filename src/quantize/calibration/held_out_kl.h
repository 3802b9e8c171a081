// How far a packed model's predictions are from its source's, on text that packing has not calibrated on.
// Like packing, it holds one layer of either model at a time.
#pragma once

#include <optional>

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// The mean of KL(source || packed) over the next token, in nats. For a reward model, it is over which of two
// texts that the source scores alike is preferred. None if it is not finite. `packed` needs only its weights.
std::optional<double> measure_held_out_kl(const SourceModel& origin, const std::filesystem::path& packed,
                                          Report report);

}  // namespace kinglet::quantize
