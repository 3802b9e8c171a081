#include "train/tasks/vocabulary/initialization.h"

#include <cmath>
#include <numbers>

#include "train/random.h"

namespace kinglet::train {
namespace {

constexpr int kSampledRows = 1024;
// For LM head rows: the model already predicts a token's first piece, but hardly the later ones from there.
constexpr float kFirstPieceWeight = 0.8F;

std::vector<float> random_rows(const ChannelStats& stats, int count, std::mt19937_64& random) {
  const std::size_t width = stats.means.size();
  std::vector<float> rows(count * width);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto sample =
        static_cast<float>((std::ldexp(static_cast<double>(random()), -63) - 1) * std::numbers::sqrt3);
    rows[i] = stats.means[i % width] + sample * stats.deviations[i % width];
  }
  return rows;
}

// A token's first piece gets `first_weight` of its row, and all of its pieces share the rest equally.
std::vector<float> averaged_rows(const ComputeContext& compute, graph::WeightId weight,
                                 const text::Extension& extension, float first_weight) {
  const std::size_t width = compute.graph.hidden_size();
  std::vector<float> rows(extension.size() * width);
  std::vector<float> base_row(width);
  for (int index = 0; index < extension.size(); ++index) {
    const std::vector<Token> pieces = extension.to_base_tokens(std::array{extension.first + index});
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      tensor::read_row(compute.path, compute.weights[weight].matrix, pieces[piece], base_row);
      const float share =
          (1 - first_weight) / static_cast<float>(pieces.size()) + (piece == 0 ? first_weight : 0);
      for (std::size_t i = 0; i < width; ++i) rows[index * width + i] += share * base_row[i];
    }
  }
  return rows;
}

// Log frequency ratios, so that tokens with the same first piece split its probability by their counts.
std::vector<float> initial_biases(const text::Extension& extension, std::span<const Token> tokens) {
  std::vector<float> counts(extension.first + extension.size());
  std::vector<float> first_piece_counts(extension.first);
  for (const Token token : tokens) {
    ++counts[token];
    ++first_piece_counts[extension.first_piece(token)];
  }
  std::vector<float> biases;
  for (Token token = extension.first; token < std::ssize(counts); ++token)
    biases.push_back(std::log((counts[token] + 1) / (first_piece_counts[extension.first_piece(token)] + 1)));
  return biases;
}

}  // namespace

ChannelStats ChannelStats::of(Rows rows, int count, int width) {
  ChannelStats stats = {std::vector<float>(width), std::vector<float>(width)};
  for (int row = 0; row < count; ++row) {
    for (int i = 0; i < width; ++i) stats.means[i] += rows[row][i] / static_cast<float>(count);
  }
  float mean_variance = 1e-12F;
  for (int row = 0; row < count; ++row) {
    for (int i = 0; i < width; ++i) {
      const float offset = rows[row][i] - stats.means[i];
      stats.deviations[i] += offset * offset / static_cast<float>(count);
      mean_variance += offset * offset / static_cast<float>(count) / static_cast<float>(width);
    }
  }
  // A channel that hardly varies in a sample may yet do so elsewhere.
  for (float& deviation : stats.deviations) deviation = std::sqrt(deviation + mean_variance / 64);
  return stats;
}

ChannelStats ChannelStats::of(const ComputeContext& compute, graph::WeightId matrix) {
  const tensor::Matrix& all = compute.weights[matrix].matrix;
  const int count = std::min(all.rows, kSampledRows);
  const std::size_t width = all.columns;
  std::vector<float> rows(count * width);
  for (int row = 0; row < count; ++row)
    tensor::read_row(compute.path, all, row * (all.rows / count),
                     std::span(rows).subspan(row * width, width));
  return of({rows.data(), width}, count, all.columns);
}

vocabulary::TokenRows initial_rows(const ComputeContext& compute, const text::Extension& extension,
                                   std::span<const Token> tokens, const VocabularyOptions& options) {
  std::mt19937_64 random = random_stream(options.seed, 0);
  const bool is_random = options.start == VocabularyStart::kRandom;
  const auto rows_for = [&](graph::WeightId weight, float first_weight) {
    return is_random ? random_rows(ChannelStats::of(compute, weight), extension.size(), random)
                     : averaged_rows(compute, weight, extension, first_weight);
  };
  std::vector<float> inputs = rows_for(compute.graph.embedding(), 0);
  if (options.input_only) return {std::move(inputs), {}, {}};
  return {std::move(inputs), rows_for(compute.graph.head(), kFirstPieceWeight),
          is_random ? std::vector<float>(extension.size()) : initial_biases(extension, tokens)};
}

}  // namespace kinglet::train
