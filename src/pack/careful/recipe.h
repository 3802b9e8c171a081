// Packing to a size, or with more effort. It starts from a guide, which is the model packed fast at 8 bits:
// close enough to stand in for the floats, and four times as fast.
#pragma once

#include "pack/careful/work_folder.h"
#include "pack/origin.h"
#include "train/corpus.h"

namespace kinglet::packing {

void pack_carefully(const Origin& origin, const format::ModelDescription& description,
                    const std::filesystem::path& output, const PackOptions& options, Report report);

// A model file with the widths of `model`, rounded from `origin` as by Effort::kGood, but on more of the
// text. It has seen nothing that training on `corpus` holds out. It lies in the work folder of `output`,
// which the caller removes.
Piece round_again(const Origin& origin, const runtime::Engine& model, const train::Corpus& corpus,
                  const std::filesystem::path& output, Report report);

}  // namespace kinglet::packing
