// A model card: what `kinglet card` has found, as Markdown.
#pragma once

#include "cli/commands/commands.h"
#include "cli/exam.h"

namespace kinglet::cli {

struct Findings {
  static constexpr int kContext = 2048;

  eval::SpeedOptions timed;
  eval::Speed speed;
  std::optional<double> times_reference;  // of decoding
  std::uint64_t peak_bytes = 0;           // resident, while it was timed
  int context = 0;                        // that, or the model's own if it is shorter
  MemoryUse memory;
  std::optional<eval::Perplexity> text;
  std::optional<eval::Perplexity> chats;
  std::optional<Exam> exam;
  Sitting sitting;
  std::optional<Sitting> reference_sitting;
};

std::string card_text(const Arguments& arguments, const Model& model, const Findings& findings);

}  // namespace kinglet::cli
