#include "train/tasks/vocabulary/initialization.h"

#include <cmath>
#include <numbers>

#include "train/random.h"

namespace kinglet::train {
namespace {

constexpr int kSampledRows = 1024;
// For LM head rows: the model already predicts a token's first piece, but hardly the later ones from there.
constexpr float kFirstPieceShare = 0.8F;

std::vector<float> random_rows(const ChannelStats& spread, int count, std::mt19937_64& random) {
  const std::size_t width = spread.means.size();
  std::vector<float> rows(count * width);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto unit =
        static_cast<float>((std::ldexp(static_cast<double>(random()), -63) - 1) * std::numbers::sqrt3);
    rows[i] = spread.means[i % width] + unit * spread.deviations[i % width];
  }
  return rows;
}

// A token's first piece gets `first_weight` of its row, and all of its pieces share the rest equally.
std::vector<float> mixed_rows(const ComputeContext& compute, graph::WeightId weight,
                              const text::Extension& extension, float lead) {
  const std::size_t width = compute.graph.hidden_size();
  std::vector<float> rows(extension.size() * width);
  std::vector<float> old(width);
  for (int index = 0; index < extension.size(); ++index) {
    const std::vector<Token> pieces = extension.old_spelling(std::array{extension.first + index});
    for (std::size_t place = 0; place < pieces.size(); ++place) {
      tensor::read_row(compute.path, compute.weights[weight].matrix, pieces[place], old);
      const float share = (1 - lead) / static_cast<float>(pieces.size()) + (place == 0 ? lead : 0);
      for (std::size_t i = 0; i < width; ++i) rows[index * width + i] += share * old[i];
    }
  }
  return rows;
}

// Log frequency ratios, so that tokens with the same first piece split its probability by their counts.
std::vector<float> log_shares(const text::Extension& extension, std::span<const Token> tokens) {
  std::vector<float> uses(extension.first + extension.size());
  std::vector<float> beginnings(extension.first);
  for (const Token token : tokens) {
    ++uses[token];
    ++beginnings[extension.first_piece(token)];
  }
  std::vector<float> shares;
  for (Token token = extension.first; token < std::ssize(uses); ++token)
    shares.push_back(std::log((uses[token] + 1) / (beginnings[extension.first_piece(token)] + 1)));
  return shares;
}

}  // namespace

ChannelStats ChannelStats::of(Rows rows, int count, int width) {
  ChannelStats spread = {std::vector<float>(width), std::vector<float>(width)};
  for (int row = 0; row < count; ++row) {
    for (int i = 0; i < width; ++i) spread.means[i] += rows[row][i] / static_cast<float>(count);
  }
  float usual = 1e-12F;
  for (int row = 0; row < count; ++row) {
    for (int i = 0; i < width; ++i) {
      const float offset = rows[row][i] - spread.means[i];
      spread.deviations[i] += offset * offset / static_cast<float>(count);
      usual += offset * offset / static_cast<float>(count) / static_cast<float>(width);
    }
  }
  // A channel that hardly varies in a sample may yet do so elsewhere.
  for (float& deviation : spread.deviations) deviation = std::sqrt(deviation + usual / 64);
  return spread;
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

vocabulary::TokenRows starting_rows(const ComputeContext& compute, const text::Extension& extension,
                                    std::span<const Token> tokens, const VocabularyOptions& options) {
  std::mt19937_64 random = random_stream(options.seed, 0);
  const bool is_random = options.start == VocabularyStart::kRandom;
  const auto rows_for = [&](graph::WeightId weight, float lead) {
    return is_random ? random_rows(ChannelStats::of(compute, weight), extension.size(), random)
                     : mixed_rows(compute, weight, extension, lead);
  };
  std::vector<float> inputs = rows_for(compute.graph.embedding(), 0);
  if (options.input_only) return {std::move(inputs), {}, {}};
  return {std::move(inputs), rows_for(compute.graph.head(), kFirstPieceShare),
          is_random ? std::vector<float>(extension.size()) : log_shares(extension, tokens)};
}

}  // namespace kinglet::train
