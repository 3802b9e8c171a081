// Trains a draft head for speculative decoding, by distillation from the target's recorded replies and hidden
// states. Each step holds the engine's lock throughout.
#pragma once

#include <filesystem>

#include "format/evaluation.h"
#include "train/tasks/draft/muon.h"
#include "train/tasks/draft/objective.h"

namespace kinglet::train {

// Sizes a draft head in proportion to its target. Fails if there are too many shared layers.
speculative::Shape shape_for(const graph::Graph& graph, int shared_layers);
// The depths whose hidden states must be recorded to train it.
std::vector<int> depths_to_record(const speculative::Shape& shape, const graph::Graph& graph);

// Writes the draft head's file, with its matrices quantized to 8 bits. It modifies `parameters`.
void export_draft(const std::filesystem::path& path, const runtime::Engine& engine, Gemm& gemm,
                  const speculative::Shape& shape, const Statistics& statistics, Parameters& parameters,
                  const format::Evaluation* evaluation = nullptr);

class DraftTrainer {
 public:
  static constexpr int kBatchTokens = 3072;

  // Borrows the engine and `replies`, which must not grow meanwhile. Fails with fewer than two replies.
  DraftTrainer(runtime::Engine& engine, const speculative::Shape& shape, const ReplyDataset& replies,
               std::uint64_t seed);

  void step();
  DraftMetrics evaluate();  // on the held-out replies
  int steps() const { return muon_.steps; }
  std::uint64_t tokens() const { return position_.tokens; }  // in all steps
  // Relative to the current dataset. Earlier training on a smaller one counts by its tokens.
  double epochs() const {
    return static_cast<double>(position_.tokens) / static_cast<double>(training_tokens_);
  }

  void write_draft(const std::filesystem::path& path, const format::Evaluation* evaluation = nullptr);
  void save(const std::filesystem::path& path) const;
  static std::uint64_t saved_tokens(
      const std::filesystem::path& path);  // as tokens() would be, once restored
  void restore(const std::filesystem::path& path);

 private:
  struct Position {
    std::uint64_t tokens = 0;
    std::uint64_t epoch = 0;  // seeds the shuffle
    std::uint64_t next = 0;   // index in order_
  };

  void shuffle();
  std::string description() const;

  runtime::Engine& engine_;
  speculative::Shape shape_;
  std::uint64_t seed_;
  std::vector<RecordedReply> held_out_;
  std::vector<RecordedReply> training_;
  std::vector<RecordedReply> order_;
  std::uint64_t training_tokens_ = 0;
  Position position_;

  Gemm gemm_;
  Statistics statistics_;
  DraftNetwork network_;
  Objective objective_;
  Muon muon_;
  Parameters gradient_;
};

}  // namespace kinglet::train
