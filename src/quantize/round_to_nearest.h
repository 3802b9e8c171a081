// Round-to-nearest (RTN) quantization, after activation smoothing and a Hadamard rotation: Effort::kFast.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// These functions write every section of a model file except the description.
void write_nearest(const SourceModel& origin, const BitWidths& widths, format::ContainerWriter& out,
                   Report report);

// Writes the 8-bit reference, with extra sections that keep each input's calibrated column importance.
void write_reference(const SourceModel& origin, format::ContainerWriter& out, Report report);
bool is_of_calibration(std::string_view section);

// The same bytes as write_nearest() at integer bit widths, but reuses the reference's calibration.
void write_nearest_from(const format::Container& reference, const Job& job, const BitWidths& widths,
                        format::ContainerWriter& out, Report report);

}  // namespace kinglet::quantize
