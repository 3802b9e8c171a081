// Packing with chosen bit widths, or more effort. It starts from a guide, the model packed fast at 8 bits:
// close enough to stand in for the floats, and four times as fast.
#pragma once

#include "quantize/plan.h"
#include "quantize/work_folder.h"
#include "train/corpus.h"

namespace kinglet::quantize {

// All of a model file but its description.
void write_calibrated(const SourceModel& origin, const Plan& plan, const PackOptions& options,
                      const WorkFolder& work, format::ContainerWriter& out, Report report);

// A model file with the widths of `model`, rounded from `origin` as by Effort::kGood, but on more of the
// text. It has seen nothing that training on `corpus` holds out. It lies in the work folder of `output`,
// which the caller removes.
WorkFile requantize_with_gptq(const SourceModel& origin, const runtime::Engine& model,
                              const train::Corpus& corpus, const std::filesystem::path& output,
                              Report report);

}  // namespace kinglet::quantize
