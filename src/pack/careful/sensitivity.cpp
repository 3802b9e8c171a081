#include "pack/careful/sensitivity.h"

#include <cmath>
#include <numeric>

#include "runtime/sampler.h"
#include "tensor/grid.h"
#include "train/network.h"
#include "train/next_token_loss.h"
#include "train/weight_gradient.h"

namespace kinglet::packing {
namespace {

using graph::WeightId;
using train::Rows;

constexpr int kScoredRows = 64;     // bounds the logits held at once
constexpr int kGradientRows = 480;  // of a matrix, held at once
constexpr int kTriedRows = 64;      // of a matrix, to see how well each width rounds it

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
        algebra_(guide, std::max(guide.graph.hidden_size(), guide.capacity)),
        logits_(tables_.make(kScoredRows, guide.graph.vocabulary())),
        product_(guide, algebra_, train::Network::widest_matrix(guide.graph)),
        gradient_(tables_.make(kGradientRows, train::Network::widest_matrix(guide.graph))),
        sampler_(guide.path, guide.graph.vocabulary(),
                 {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 0}) {
    for (const graph::WeightSpec& spec : guide.graph.weights) costs_.emplace_back(spec.rows);
  }

  void add(const train::Batch& batch, FunctionRef<void()> between) {
    network_.forward(batch, this, between);
    loss_.measure(draw_targets(batch.rows()), network_.output(), network_.output_gradient(), between);
    // The gradients are those of the batch's mean loss.
    gradient_share_ = static_cast<double>(batch.rows()) * batch.rows() / tokens_ / 2;
    taken_ = graph::kNone;
    network_.backward(batch, *this, between);
    add_embedding(batch);
  }

  const std::vector<double>& costs(WeightId weight) const { return costs_[weight]; }

  bool adapts(WeightId /*weight*/) const override { return true; }

  void backward(WeightId weight, int rows, Rows input, Rows output_gradient,
                Rows /*input_gradient*/) override {
    const WeightId leader = guide_.graph.weights[weight].leader;
    if (taken_ != leader) take_input(leader, rows, input);
    const int outputs = matrix(weight).rows;
    product_.take_slopes(output_gradient, outputs);
    for (int first = 0; first < outputs; first += kGradientRows) {
      const int count = std::min(kGradientRows, outputs - first);
      product_.multiply(first, count, gradient_);
      guide_.for_each_row(count, [&](int row, int) {
        costs_[weight][first + row] += gradient_share_ * squared_length(matrix(weight), gradient_[row]);
      });
    }
  }

 private:
  const tensor::Matrix& matrix(WeightId weight) const { return guide_.weights[weight].matrix; }

  void take_input(WeightId leader, int rows, Rows input) {
    const int columns = matrix(leader).columns;
    product_.take_inputs(rows, columns, [&](int row, float* copy) {
      std::copy_n(input[row], columns, copy);
      return squared_length(matrix(leader), copy);
    });
    product_.pack_inputs();
    taken_ = leader;
  }

  // A token's first place in the batch gathers the gradients of its later ones.
  void add_embedding(const train::Batch& batch) {
    const WeightId embedding = guide_.graph.embedding();
    const Rows slopes = network_.input_gradient();
    const double gain = guide_.graph.embedding_scale;
    for (int row = batch.rows() - 1; row >= 0; --row) {
      const Token token = batch.tokens[row];
      const auto first = static_cast<int>(std::ranges::find(batch.tokens, token) - batch.tokens.begin());
      if (first < row)
        std::transform(slopes[row], slopes[row] + matrix(embedding).columns, slopes[first], slopes[first],
                       std::plus());
      else
        costs_[embedding][token] +=
            gradient_share_ * gain * gain * squared_length(matrix(embedding), slopes[row]);
    }
  }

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
  train::WeightGradient product_;  // has the input that `taken_` leads
  Rows gradient_;
  WeightId taken_ = graph::kNone;
  runtime::Sampler sampler_;
  std::vector<std::vector<double>> costs_;  // by WeightId
};

double squared_scale(const tensor::Matrix& matrix, int row) {
  const double scale = reinterpret_cast<const float*>(
      matrix.panels(row / kernels::kPanelRows, 1).data)[row % kernels::kPanelRows];
  return scale * scale;
}

// A row's noise is taken to go with its 8-bit scale, by a factor that is measured on a few rows. They are
// drawn by what they cost, since the few common tokens' rows may be unlike the others.
Harm harm_of(const train::Machine& guide, const Source& source, WeightId weight,
             std::span<const double> costs) {
  const tensor::Matrix& matrix = guide.weights[weight].matrix;
  const std::vector<float> inverse =
      tensor::inverse_of(std::span(matrix.multiplier, matrix.padded_columns()));
  const std::vector<float> alike(inverse.size(), 1);
  std::vector<float> plain(matrix.columns);
  std::vector<float> rotated(inverse.size());
  std::vector<double> sums(matrix.rows);
  for (int row = 0; row < matrix.rows; ++row) sums[row] = costs[row] * squared_scale(matrix, row);
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  const double share = sums.back() / kTriedRows;
  Harm harm{};
  for (int draw = 0; draw < kTriedRows && std::isnormal(share); ++draw) {
    const auto row = static_cast<int>(std::ranges::lower_bound(sums, (draw + 0.5) * share) - sums.begin());
    source.read(weight, row, plain);
    tensor::transform(guide.path, plain, inverse, rotated.data());
    const double factor = share / squared_scale(matrix, row) / static_cast<double>(inverse.size());
    for (std::size_t level = 0; level < harm.size(); ++level)
      harm[level] += factor * tensor::GridSearch(kIntegerWidths[level], alike).search(rotated.data()).error;
  }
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
