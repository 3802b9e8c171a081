// The fast recipe: each weight goes to its nearest value.
#pragma once

#include "quantize/allocation/bit_widths.h"
#include "quantize/import/source_model.h"

namespace kinglet::quantize {

// These write all of a model file but its description.
void write_nearest(const SourceModel& origin, const BitWidths& widths, format::ContainerWriter& out,
                   Report report);

// At 8 bits, with further sections that keep what calibration has found.
void write_reference(const SourceModel& origin, format::ContainerWriter& out, Report report);
bool is_of_calibration(std::string_view section);

// The same bytes as write_nearest() at integer widths, without calibrating again.
void write_nearest_from(const format::Container& reference, const Job& job, const BitWidths& widths,
                        format::ContainerWriter& out, Report report);

}  // namespace kinglet::quantize
