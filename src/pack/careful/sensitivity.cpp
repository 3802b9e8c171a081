#include "pack/careful/sensitivity.h"

#include <numeric>

#include "runtime/sampler.h"
#include "tensor/grid.h"
#include "train/algebra.h"
#include "train/network.h"
#include "train/next_token_loss.h"

namespace kinglet::packing {
namespace {

using graph::WeightId;
using train::Rows;

constexpr int kScoredRows = 64;  // bounds the logits held at once
constexpr int kTriedRows = 64;   // of a matrix, to see how well each width rounds it

// In the transformed space, where rounding adds the same noise to every column.
float squared_length(const tensor::Matrix& matrix, const float* x) {
  float sum = 0;
  for (int column = 0; column < matrix.columns; ++column) {
    const float value = x[column] * matrix.multiplier[column];
    sum += value * value;
  }
  return sum;
}

// For each row of each matrix, the KL that noise of variance 1 in its weights would add to a token.
class Probe final : public train::Trainable {
 public:
  Probe(const train::Machine& guide, double tokens)
      : guide_(guide),
        tokens_(tokens),
        products_(guide,
                  std::max(train::Network::widest_matrix(guide.graph), train::NextTokenLoss::kPartTokens)),
        network_(guide, products_),
        loss_(guide, products_),
        algebra_(guide, guide.graph.hidden_size()),
        logits_(tables_.make(kScoredRows, guide.graph.vocabulary())),
        sampler_(guide.path, guide.graph.vocabulary(), {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 0}),
        lengths_(guide.capacity) {
    for (const graph::WeightSpec& spec : guide.graph.weights) costs_.emplace_back(spec.rows);
  }

  void add(const train::Batch& batch, FunctionRef<void()> between) {
    network_.forward(batch, this, between);
    loss_.measure(draw_targets(batch.rows()), network_.output(), network_.output_gradient(), between);
    // The gradients are those of the batch's mean loss.
    gradient_share_ = static_cast<double>(batch.rows()) * batch.rows() / tokens_ / 2;
    network_.backward(batch, *this, between);
    const WeightId embedding = guide_.graph.embedding();
    const double gain = guide_.graph.embedding_scale;
    for (int row = 0; row < batch.rows(); ++row) {
      costs_[embedding][batch.tokens[row]] +=
          gradient_share_ * gain * gain * squared_length(matrix(embedding), network_.input_gradient()[row]);
    }
  }

  const std::vector<double>& costs(WeightId weight) const { return costs_[weight]; }

  bool adapts(WeightId /*weight*/) const override { return true; }

  void backward(WeightId weight, int rows, Rows input, Rows output_gradient,
                Rows /*input_gradient*/) override {
    guide_.for_each_row(rows,
                        [&](int row, int) { lengths_[row] = squared_length(matrix(weight), input[row]); });
    guide_.for_each_part(matrix(weight).rows, 256, [&](int first, int count, int) {
      for (int row = 0; row < rows; ++row) {
        const double share = gradient_share_ * lengths_[row];
        const float* const slopes = output_gradient[row];
        for (int i = first; i < first + count; ++i) costs_[weight][i] += share * slopes[i] * slopes[i];
      }
    });
  }

 private:
  const tensor::Matrix& matrix(WeightId weight) const { return guide_.weights[weight].matrix; }

  // The head's own costs need no draw: a logit's mean squared gradient is p (1 - p).
  std::vector<Token> draw_targets(int rows) {
    const tensor::Matrix& head = matrix(guide_.graph.head());
    std::vector<double>& costs = costs_[guide_.graph.head()];
    std::vector<Token> targets;
    for (int first = 0; first < rows; first += kScoredRows) {
      const train::View hidden = {network_.output().from(first, 0), std::min(kScoredRows, rows - first),
                                  head.columns};
      algebra_.multiply(hidden, {head, nullptr, logits_});
      for (int row = 0; row < hidden.rows; ++row) {
        float* const chances = logits_[row];
        targets.push_back(sampler_.sample(std::span(chances, head.rows), {}));
        guide_.floats().softmax(chances, 1, head.rows);
        const double share = squared_length(head, hidden.data[row]) / tokens_ / 2;
        for (int token = 0; token < head.rows; ++token)
          costs[token] += share * chances[token] * (1 - chances[token]);
      }
    }
    return targets;
  }

  train::Machine guide_;
  double tokens_;
  double gradient_share_ = 0;
  train::Products products_;
  train::Network network_;
  train::NextTokenLoss loss_;
  train::Algebra algebra_;
  train::Tables tables_;
  Rows logits_;
  runtime::Sampler sampler_;
  std::vector<float> lengths_;
  std::vector<std::vector<double>> costs_;  // by WeightId
};

double squared_scale(const tensor::Matrix& matrix, int row) {
  const double scale = reinterpret_cast<const float*>(
      matrix.panels(row / kernels::kPanelRows, 1).data)[row % kernels::kPanelRows];
  return scale * scale;
}

// A row's noise is taken to go with its 8-bit scale, by a factor that is measured on a few rows.
Harm harm_of(const train::Machine& guide, const Source& source, WeightId weight,
             std::span<const double> costs) {
  const tensor::Matrix& matrix = guide.weights[weight].matrix;
  const std::vector<float> inverse =
      tensor::inverse_of(std::span(matrix.multiplier, matrix.padded_columns()));
  const std::vector<float> alike(inverse.size(), 1);
  std::vector<float> plain(matrix.columns);
  std::vector<float> rotated(inverse.size());
  Harm harm{};
  double tried_scales = 1e-100;
  for (int row = 0; row < matrix.rows; row += std::max(matrix.rows / kTriedRows, 1)) {
    source.read(weight, row, plain);
    tensor::transform(guide.path, plain, inverse, rotated.data());
    for (std::size_t level = 0; level < harm.size(); ++level)
      harm[level] += tensor::GridSearch(kIntegerWidths[level], alike).search(rotated.data()).error;
    tried_scales += squared_scale(matrix, row) * static_cast<double>(inverse.size());
  }
  double cost = 0;
  for (int row = 0; row < matrix.rows; ++row) cost += costs[row] * squared_scale(matrix, row);
  for (double& value : harm) value *= cost / tried_scales;
  return harm;
}

}  // namespace

std::vector<Harm> measure_harms(const train::Machine& guide, const Source& source,
                                std::span<const train::Batch> batches, Report report) {
  double tokens = 0;
  for (const train::Batch& batch : batches) tokens += batch.rows();
  Probe probe(guide, tokens);
  double done = 0;
  for (const train::Batch& batch : batches) {
    probe.add(batch, [&] { report(done); });
    done += batch.rows() / tokens;
  }
  std::vector<Harm> harms(guide.weights.size());
  guide.for_each(static_cast<int>(harms.size()), [&](WeightId weight, int) {
    if (guide.graph.weights[weight].is_matrix())
      harms[weight] = harm_of(guide, source, weight, probe.costs(weight));
  });
  return harms;
}

}  // namespace kinglet::packing
