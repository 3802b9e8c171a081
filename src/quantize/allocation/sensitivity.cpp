#include "quantize/allocation/sensitivity.h"

#include <cmath>
#include <numeric>

#include "runtime/sampling/sampler.h"
#include "tensor/grid.h"
#include "train/compute/network.h"
#include "train/compute/next_token_loss.h"
#include "train/compute/weight_gradient.h"
#include "train/random.h"

namespace kinglet::quantize {
namespace {

using graph::WeightId;
using train::Rows;

constexpr int kMaxLogits = 2 << 20;  // held at once
constexpr int kHeadPartRows = 8192;  // resident at once
constexpr int kGradientRows = 480;   // of a matrix, held at once
constexpr int kTriedRows = 64;       // of a matrix, to measure its quantization error
constexpr int kMinCapacity = 64;
constexpr std::uint64_t kMinNetworkBytes = 16'000'000;  // saving more memory is not worth shorter windows

int scored_rows(const graph::Graph& graph) {
  return std::clamp(kMaxLogits / graph.vocabulary() / 8 * 8, 8, 64);
}

// Measured after smoothing. The Hadamard rotation keeps the norm, and gives all columns the same noise.
float squared_length(const tensor::Matrix& matrix, const float* x) {
  float sum = 0;
  for (int column = 0; column < matrix.columns; ++column) {
    const float value = x[column] * matrix.multiplier[column];
    sum += value * value;
  }
  return sum;
}

// Accumulates the cost of each row of each matrix: the KL per token that unit-variance noise in it would add.
class Probe final : public train::Trainable {
 public:
  Probe(const train::ComputeContext& guide, std::span<const float> score, double tokens)
      : guide_(guide),
        score_(score),
        tokens_(tokens),
        products_(guide,
                  std::max(train::Network::widest_matrix(guide.graph), train::NextTokenLoss::kPartTokens)),
        loss_(guide, products_),
        gemm_(guide, std::max(guide.graph.hidden_size(), guide.capacity)),
        logits_(tables_.make(scored_rows(guide.graph), guide.graph.vocabulary())),
        product_(guide, gemm_, train::Network::widest_matrix(guide.graph)),
        gradient_(tables_.make(kGradientRows, train::Network::widest_matrix(guide.graph))),
        sampler_(guide.path, guide.graph.vocabulary(),
                 {.temperature = 1, .top_k = 0, .top_p = 1, .seed = 0}) {
    for (const graph::WeightSpec& spec : guide.graph.weights) costs_.emplace_back(spec.rows);
  }

  void add(const train::Batch& batch, FunctionRef<void()> between) {
    train::Network network(guide_, products_);  // per batch, so it is not resident with the embedding
    network.forward(batch, this, between);
    if (score_.empty()) {
      loss_.measure(draw_targets(network.output(), batch.rows(), between), network.output(),
                    network.output_gradient(), between);
    } else {
      draw_preferences(network.output_gradient(), batch.rows());
    }
    between();
    // The gradients are those of the batch's mean loss.
    gradient_share_ = static_cast<double>(batch.rows()) * batch.rows() / tokens_ / 2;
    taken_ = graph::kNone;
    network.backward(batch, *this, between);
    add_embedding(batch, network.input_gradient());
  }

  std::vector<std::vector<double>> costs() && { return std::move(costs_); }

  bool adapts(WeightId /*weight*/) const override { return true; }

  void backward(WeightId weight, int rows, Rows input, Rows output_gradient,
                Rows /*input_gradient*/) override {
    const WeightId leader = guide_.graph.weights[weight].leader;
    if (taken_ != leader) take_input(leader, rows, input);
    const int outputs = matrix(weight).rows;
    product_.take_gradients(output_gradient, outputs);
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

  // Sums the gradients of a token's occurrences into its first one, and then squares the sum.
  void add_embedding(const train::Batch& batch, Rows slopes) {
    const WeightId embedding = guide_.graph.embedding();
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

  // For a reward model: the gradient of comparing each token's score with an equal one, with a random winner.
  void draw_preferences(Rows gradient, int rows) {
    for (int row = 0; row < rows; ++row) {
      const float factor = (random_() % 2 == 0 ? 0.5F : -0.5F) / static_cast<float>(rows);
      std::ranges::transform(score_, gradient[row], [&](float weight) { return weight * factor; });
    }
  }

  // Samples targets from the model. Also adds the head's costs exactly: a logit's Fisher is p (1 - p).
  std::vector<Token> draw_targets(Rows output, int rows, FunctionRef<void()> between) {
    const tensor::Matrix& head = matrix(guide_.graph.head());
    std::vector<double>& costs = costs_[guide_.graph.head()];
    std::vector<Token> targets;
    for (int first = 0, step = scored_rows(guide_.graph); first < rows; first += step) {
      const train::View hidden = {output.from(first, 0), std::min(step, rows - first), head.columns};
      for (int token = 0; token < head.rows; token += kHeadPartRows) {
        gemm_.multiply(hidden, {head.part(token, kHeadPartRows), nullptr, logits_.from(0, token)});
        between();
      }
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

  train::ComputeContext guide_;
  std::span<const float> score_;
  double tokens_;
  double gradient_share_ = 0;
  train::QuantizedLinear products_;
  train::NextTokenLoss loss_;
  train::Gemm gemm_;
  train::RowArena tables_;
  Rows logits_;
  train::WeightGradient product_;  // holds the input of `loaded_leader_`
  Rows gradient_;
  WeightId taken_ = graph::kNone;
  runtime::Sampler sampler_;
  std::mt19937_64 random_ = train::random_stream(0, 0);
  std::vector<std::vector<double>> costs_;  // by WeightId
};

double squared_scale(const tensor::Matrix& matrix, int row) {
  const double scale = reinterpret_cast<const float*>(
      matrix.panels(row / kernels::kPanelRows, 1).data)[row % kernels::kPanelRows];
  return scale * scale;
}

// Assumes that a row's noise is proportional to its 8-bit scale, and measures the factor on a few rows. They
// are sampled by cost, since the rows of the few common tokens may be unlike the others.
KlByBitWidth harm_of(const train::ComputeContext& guide, const SourceWeights& source, WeightId weight,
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
  KlByBitWidth harm{};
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

std::vector<std::vector<double>> measure_costs(const train::ComputeContext& guide,
                                               std::span<const float> score,
                                               std::span<const train::Batch> batches, Report report) {
  double tokens = 0;
  for (const train::Batch& batch : batches) tokens += batch.rows();
  Probe probe(guide, score, tokens);
  double done = 0;
  for (const train::Batch& batch : batches) {
    probe.add(batch, [&] { report(done); });
    done += batch.rows() / tokens;
  }
  return std::move(probe).costs();
}

}  // namespace

std::vector<KlByBitWidth> measure_sensitivity(const train::ComputeContext& guide, const SourceWeights& source,
                                              std::span<const float> score,
                                              std::span<const train::Batch> batches, Report report) {
  constexpr int kWeightsAtOnce = 8;
  const std::vector<std::vector<double>> costs = measure_costs(guide, score, batches, report);
  std::vector<KlByBitWidth> harms(guide.weights.size());
  for (int first = 0, count = static_cast<int>(harms.size()); first < count; first += kWeightsAtOnce) {
    guide.for_each(std::min(kWeightsAtOnce, count - first), [&](int index, int) {
      const WeightId weight = first + index;
      if (guide.graph.weights[weight].is_matrix())
        harms[weight] = harm_of(guide, source, weight, costs[weight]);
    });
    report(1);
  }
  return harms;
}

// Activations get 70% of `bytes`. The rest is for a layer's weights, the logits and the gradient.
int sensitivity_capacity(train::ComputeContext guide, std::uint64_t bytes) {
  const std::uint64_t room = std::max(bytes / 10 * 7, kMinNetworkBytes);
  while (guide.capacity >= 2 * kMinCapacity && train::Network::value_bytes(guide) > room) guide.capacity /= 2;
  return guide.capacity;
}

}  // namespace kinglet::quantize
