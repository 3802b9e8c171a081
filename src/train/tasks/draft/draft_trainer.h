// Teaches a draft from recorded replies, a lesson at a time. It has the engine to itself meanwhile.
#pragma once

#include <filesystem>

#include "format/evaluation.h"
#include "train/tasks/draft/muon.h"
#include "train/tasks/draft/objective.h"

namespace kinglet::train {

// A draft in proportion to its target. It refuses more shared layers than can be.
speculative::Shape shape_for(const graph::Graph& graph, int shared_layers);
// The states that must be recorded to train it.
std::vector<int> depths_to_record(const speculative::Shape& shape, const graph::Graph& graph);

// With its numbers rounded to 8 bits.
void export_draft(const std::filesystem::path& path, const runtime::Engine& engine, Gemm& gemm,
                  const speculative::Shape& shape, const Statistics& statistics, Parameters& parameters,
                  const format::Evaluation* evaluation = nullptr);

class DraftTrainer {
 public:
  static constexpr int kBatchTokens = 3072;

  // Borrows the engine and `replies`, which must not grow meanwhile. It refuses fewer than two replies.
  DraftTrainer(runtime::Engine& engine, const speculative::Shape& shape, const ReplyDataset& replies,
               std::uint64_t seed);

  void step();
  DraftMetrics measure();  // on the replies that are held out
  int steps() const { return muon_.steps; }
  std::uint64_t tokens() const { return place_.tokens; }  // in all steps
  // Over the replies that there are now. Work on fewer of them counts for as many tokens as it read.
  double passes() const { return static_cast<double>(place_.tokens) / static_cast<double>(training_tokens_); }

  void write_draft(const std::filesystem::path& path, const format::Evaluation* evaluation = nullptr);
  void save(const std::filesystem::path& path) const;
  static std::uint64_t tokens_in(const std::filesystem::path& path);  // as tokens() would be, once restored
  void restore(const std::filesystem::path& path);

 private:
  struct Place {
    std::uint64_t tokens = 0;
    std::uint64_t round = 0;  // picks the order
    std::uint64_t next = 0;   // in that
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
  Place place_;

  Gemm gemm_;
  Statistics statistics_;
  DraftNetwork student_;
  Objective objective_;
  Muon muon_;
  Parameters gradient_;
};

}  // namespace kinglet::train
