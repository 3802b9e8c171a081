// A model card: what `kinglet card` has found, as Markdown.
#pragma once

#include "tools/cli/commands/commands.h"
#include "tools/cli/data/ifeval_files.h"

namespace kinglet::cli {

struct Findings {
  static constexpr int kContext = 2048;

  device::SpeedOptions timed;
  device::Speed speed;
  std::optional<double> times_reference;  // of decoding
  std::uint64_t peak_bytes = 0;           // resident, while it was timed
  int context = 0;                        // that, or the model's own if it is shorter
  MemoryUse memory;
  std::optional<eval::Perplexity> text;
  std::optional<eval::Perplexity> chats;
  std::optional<IfevalDataset> exam;
  IfevalResult sitting;
  std::optional<IfevalResult> reference_sitting;
};

std::string card_text(const Arguments& arguments, const Model& model, const Findings& findings);

}  // namespace kinglet::cli
