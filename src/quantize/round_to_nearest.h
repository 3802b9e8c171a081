// Round-to-nearest (RTN) quantization, after activation smoothing and a Hadamard rotation: Effort::kFast.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// These functions write every section of a model file except the description.
void write_nearest(const SourceModel& source, const BitWidths& bit_widths, format::ContainerWriter& out,
                   ProgressFn report);

// Writes the 8-bit reference, with extra sections that keep each input's calibrated column importance.
void write_reference(const SourceModel& source, format::ContainerWriter& out, ProgressFn report);
bool is_calibration_section(std::string_view section);

// The same bytes as write_nearest() at integer bit widths, but reuses the reference's calibration.
void write_nearest_from(const format::Container& reference, const Job& job, const BitWidths& bit_widths,
                        format::ContainerWriter& out, ProgressFn report);

}  // namespace kinglet::quantize
