// Renders the measurements of `kinglet card` as a Markdown model card.
#pragma once

#include "tools/cli/commands/commands.h"
#include "tools/cli/data/ifeval_files.h"

namespace kinglet::cli {

struct CardResults {
  static constexpr int kContext = 2048;

  device::SpeedOptions speed_options;
  device::Speed speed;
  std::optional<double> decode_speedup;  // decoding speed over the reference model's
  std::uint64_t peak_bytes = 0;          // peak resident memory during the speed test
  int context = 0;                       // kContext, or the model's trained context if that is shorter
  MemoryUse memory;
  std::optional<eval::Perplexity> text;
  std::optional<eval::Perplexity> chats;
  std::optional<IfevalDataset> ifeval;
  IfevalResult ifeval_result;
  std::optional<IfevalResult> reference_ifeval_result;
};

std::string card_text(const Arguments& arguments, const Model& model, const CardResults& results);

}  // namespace kinglet::cli
