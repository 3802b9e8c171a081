#include "train/tasks/draft/parameters.h"

#include <cmath>

#include "speculative/pointer.h"
#include "train/random.h"

namespace kinglet::train {
namespace {

constexpr int kSampledTokens = 8192;

// The pointer starts out as plain prompt lookup.
constexpr std::array<float, speculative::kAgreementGate + 1> kInitialGates = {
    -4, -1.5F, -0.5F, 1, 2, 2.5F, 3, 3.5F, 4, 4.5F, 5, 0.5F, -0.5F, 4};

struct ChannelStats {
  std::vector<float> means;
  std::vector<float> deviations;
};

ChannelStats stats_at(const kernels::Kernels& path, const ReplyDataset& replies, int depth, bool normalize) {
  const int hidden = replies.recording().hidden_size;
  const std::vector<float> ones(hidden, 1);
  std::vector<float> state(hidden);
  std::vector<double> sums(hidden);
  std::vector<double> squares(hidden);
  int count = 0;
  for (const RecordedReply& exchange : replies.exchanges()) {
    // Skips the first token, whose hidden state is an outlier.
    for (int token = 1; token < std::ssize(exchange.tokens) && count < kSampledTokens; ++token, ++count) {
      replies.read_state(exchange, token, depth, state.data());
      if (normalize)
        path.floats->rms_norm(state.data(), ones.data(), speculative::kNormEpsilon, hidden, state.data());
      for (int i = 0; i < hidden; ++i) {
        sums[i] += state[i];
        squares[i] += double{state[i]} * state[i];
      }
    }
  }
  ChannelStats stats;
  for (int i = 0; i < hidden; ++i) {
    const double mean = sums[i] / std::max(count, 1);
    stats.means.push_back(static_cast<float>(mean));
    stats.deviations.push_back(
        static_cast<float>(std::sqrt(std::max(squares[i] / std::max(count, 1) - mean * mean, 1e-4))));
  }
  return stats;
}

}  // namespace

Parameters::Parameters(const speculative::Shape& shape) : shapes_(shape.matrices()), starts_(1, 0) {
  for (const speculative::MatrixShape& matrix : shapes_)
    starts_.push_back(starts_.back() + static_cast<std::size_t>(matrix.rows) * matrix.columns);
  values.resize(starts_.back() + shape.outputs());
}

Parameters Parameters::random_init(const speculative::Shape& shape, std::uint64_t seed) {
  Parameters parameters(shape);
  std::mt19937_64 random = random_stream(seed, 0);
  for (int part = 0; part < parameters.matrices(); ++part) {
    const MatrixView matrix = parameters.matrix(part);
    const float size =
        (part == speculative::kOutput ? 0.1F : 0.5F) * std::sqrt(3.0F / static_cast<float>(matrix.columns));
    for (float& weight : std::span(matrix.data[0], matrix.data[matrix.rows]))
      weight = size * (std::ldexp(static_cast<float>(random() >> 40), -23) - 1);
  }
  std::ranges::copy(kInitialGates, parameters.bias().last(speculative::kGates).begin());
  return parameters;
}

MatrixView Parameters::matrix(int part) {
  const speculative::MatrixShape& shape = shapes_[part];
  return {{&values[starts_[part]], static_cast<std::size_t>(shape.columns)}, shape.rows, shape.columns};
}

Statistics::Statistics(const kernels::Kernels& path, const speculative::Shape& shape,
                       const ReplyDataset& replies, int layers)
    : hidden(shape.hidden) {
  for (int input = 0; input <= shape.taps(); ++input) {
    const ChannelStats stats =
        stats_at(path, replies, input < shape.taps() ? shape.depths[input] : shape.shared_layers, true);
    for (const float deviation : stats.deviations) inputs.push_back(1 / deviation);
    for (int i = 0; i < hidden; ++i) inputs.push_back(-stats.means[i] / stats.deviations[i]);
  }
  ChannelStats stats = stats_at(path, replies, layers, false);
  final_means = std::move(stats.means);
  final_deviations = std::move(stats.deviations);
}

}  // namespace kinglet::train
