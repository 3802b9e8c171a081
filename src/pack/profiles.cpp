#include "pack/profiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "cache/int8_cache.h"

namespace kinglet::packing {
namespace {

struct Moments {
  std::vector<double> means;
  std::vector<double> squares;

  explicit Moments(const Samples& samples) : means(samples.width), squares(samples.width) {
    const double share = 1 / static_cast<double>(samples.count());
    for (std::size_t index = 0; index < samples.count(); ++index) {
      const float* row = samples.row(index);
      for (std::size_t channel = 0; channel < samples.width; ++channel) {
        means[channel] += share * row[channel];
        squares[channel] += share * row[channel] * row[channel];
      }
    }
    if (!std::isfinite(std::accumulate(squares.begin(), squares.end(), 0.0))) {
      fail(ErrorCode::kDamaged,
           "the model's activations overflow on ordinary text, so its weights are damaged");
    }
  }
};

// A channel that was all but silent on the samples may speak on other text, and must not then be amplified.
std::vector<double> floored(std::span<const double> squares) {
  std::vector<double> result(squares.begin(), squares.end());
  std::ranges::nth_element(result, result.begin() + std::ssize(result) / 2);
  const double floor = std::max(result[result.size() / 2] / 256, 1e-20);
  std::ranges::transform(squares, result.begin(), [&](double square) { return std::max(square, floor); });
  return result;
}

// What to multiply one side of a dot product by, and divide the other by, for equal mean squares.
std::vector<float> balancing(std::span<const double> own_squares, std::span<const double> other_squares) {
  const std::vector<double> own = floored(own_squares);
  const std::vector<double> other = floored(other_squares);
  std::vector<double> logs(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) logs[i] = std::log(other[i] / own[i]) / 4;
  const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size());
  std::vector<float> factors(logs.size());
  std::ranges::transform(logs, factors.begin(),
                         [&](double log) { return static_cast<float>(std::exp(log - mean)); });
  return factors;
}

}  // namespace

tensor::InputProfile balance_input(const kernels::Kernels& path, const Samples& inputs,
                                   std::span<const double> column_squares) {
  tensor::InputProfile profile = tensor::InputProfile::flat(static_cast<int>(inputs.width));
  std::ranges::copy(balancing(Moments(inputs).squares, column_squares), profile.multiplier.begin());
  std::vector<float> rotated(profile.multiplier.size());
  std::vector<double> squares(rotated.size(), 1e-30);
  for (std::size_t index = 0; index < inputs.count(); ++index) {
    std::fill(std::copy_n(inputs.row(index), inputs.width, rotated.begin()), rotated.end(), 0.0F);
    path.floats->rotate(rotated.data(), profile.multiplier.data(), static_cast<int>(rotated.size()),
                        rotated.data());
    for (std::size_t i = 0; i < rotated.size(); ++i) squares[i] += double{rotated[i]} * rotated[i];
  }
  const double largest = std::ranges::max(squares);
  std::ranges::transform(squares, profile.importance.begin(),
                         [&](double square) { return static_cast<float>(square / largest); });
  return profile;
}

std::vector<float> balance_keys(const graph::AttentionShape& shape, const Samples& queries,
                                const Samples& keys) {
  const Moments of_queries(queries);
  const Moments of_keys(keys);
  const int size = shape.head_size;
  const int channels = graph::channels_of(shape);
  std::vector<float> profile(cache::KeyProfile::floats(shape), 1.0F);
  for (int head = 0; head < shape.key_heads; ++head) {
    float* rows = &profile[head * cache::KeyProfile::kRows * channels];
    std::vector<double> key_squares(size);
    std::vector<double> query_squares(size);
    for (int channel = 0; channel < size; ++channel) {
      const double mean = of_keys.means[head * size + channel];
      rows[channel] = static_cast<float>(-mean);
      // RoPE trades a pair's two channels as positions grow, so they are scaled alike.
      for (const int member : {channel, (channel + size / 2) % size}) {
        key_squares[member] += of_keys.squares[head * size + channel] - mean * mean;
        for (int query = head * shape.group(); query < (head + 1) * shape.group(); ++query) {
          query_squares[member] += of_queries.squares[query * size + channel];
        }
      }
    }
    const std::vector<float> factors = balancing(key_squares, query_squares);
    std::ranges::copy(factors, rows + channels);
    std::ranges::transform(factors, rows + 2 * channels, [](float factor) { return 1 / factor; });
  }
  return profile;
}

}  // namespace kinglet::packing
