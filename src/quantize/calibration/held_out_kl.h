// Measures a packed model's KL divergence from its source, on text that calibration has not seen. Like
// packing, it holds one layer of either model at a time.
#pragma once

#include <optional>

#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// The mean next-token KL(source || packed), in nats. For a reward model, the KL of the preference between two
// texts that the source scores equally. Empty if it is not finite. `packed` needs only its weight sections.
std::optional<double> measure_held_out_kl(const SourceModel& source, const std::filesystem::path& packed,
                                          ProgressFn report);

}  // namespace kinglet::quantize
