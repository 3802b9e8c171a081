#include "quantize/calibration/held_out_kl.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "graph/soft_cap.h"
#include "quantize/calibration/layerwise.h"
#include "train/compute/gemm.h"

namespace kinglet::quantize {
namespace {

constexpr int kContextTokens = 32;  // start each window, and are not scored
constexpr int kPartTokens = 512;    // of the vocabulary, whose logits are held at once
constexpr double kMinKl = 1e-9;     // since a model file stores 0 for "not measured"
constexpr double kFloatTimeFraction = 0.6;
constexpr double kLayersTimeFraction = 0.8;  // the head takes the rest

// Online softmax: sums one part of the vocabulary at a time, relative to the largest logit so far.
struct RunningSoftmax {
  float max_logit = kernels::kMaskedScore;
  double total = 0;

  // Replaces the logits by their exponentials, and returns the factor that rescales earlier sums.
  double add(const kernels::FloatKernels& floats, float* logits, int count) {
    const float previous_max = std::exchange(max_logit, std::max(max_logit, floats.largest(logits, count)));
    const double rescale = std::exp(double{previous_max} - max_logit);
    total = total * rescale + floats.exponentials(logits, max_logit, 1, count, logits);
    return rescale;
  }
  double log_total() const { return max_logit + std::log(total); }
};

// One token's KL divergence, also accumulated one part of the vocabulary at a time.
class RunningKl {
 public:
  // Overwrites both rows of logits.
  void add(const kernels::FloatKernels& floats, float* exact, float* quantized, int count) {
    std::array<float, kPartTokens> diffs{};
    std::transform(exact, exact + count, quantized, diffs.begin(), std::minus());
    quantized_.add(floats, quantized, count);
    weighted_diff_ *= exact_.add(floats, exact, count);
    weighted_diff_ += tensor::dot(floats, diffs.data(), exact, count);
  }
  double value() const { return weighted_diff_ / exact_.total - exact_.log_total() + quantized_.log_total(); }

 private:
  RunningSoftmax exact_;
  RunningSoftmax quantized_;
  double weighted_diff_ = 0;
};

// Compacts the hidden states in place, to those of the scored tokens.
train::MatrixView scored_rows(train::Rows rows, const Windows& windows, int hidden) {
  int kept = 0;
  int first = 0;
  for (const std::vector<Token>& window : windows) {
    const auto length = static_cast<int>(window.size());
    for (int position = std::min(kContextTokens, length / 2); position < length; ++position)
      std::copy_n(rows[first + position], hidden, rows[kept++]);
    first += length;
  }
  return {rows, kept, hidden};
}

double next_token_kl(const Job& job, const tensor::Matrix& head, const train::MatrixView& exact,
                     const train::MatrixView& quantized, ProgressFn report) {
  graph::Weights floats(1);
  floats[0].matrix = {.rows = head.rows, .columns = head.columns};
  const train::ComputeContext compute = {job.path,    job.graph,           floats,
                                         job.workers, job.workers.count(), exact.rows};
  train::Gemm gemm(compute, head.columns);
  train::RowArena arena;
  const train::Rows exact_logits = arena.make(exact.rows, kPartTokens);
  const train::Rows quantized_logits = arena.make(exact.rows, kPartTokens);
  std::vector<RunningKl> kls(exact.rows);
  int done = 0;
  pack_matrix(job, job.graph.head(), tensor::BitWidth::kF32, {}, [&](Bytes panels) {
    tensor::Matrix batch = floats.front().matrix;
    batch.data = reinterpret_cast<const std::uint8_t*>(panels.data());
    batch.rows = std::min(static_cast<int>(panels.size() / batch.panel_bytes()) * kernels::kPanelRows,
                          head.rows - done);
    for (int first = 0; first < batch.rows; first += kPartTokens) {
      const tensor::Matrix part = batch.row_slice(first, kPartTokens);
      gemm.multiply(exact, {part, nullptr, exact_logits});
      gemm.multiply(quantized, {head.row_slice(done, part.rows), nullptr, quantized_logits});
      compute.for_each_row(exact.rows, [&](int row, int) {
        for (float* const logits : {exact_logits[row], quantized_logits[row]})
          graph::soft_cap(compute.floats(), job.graph.logit_cap, logits, part.rows);
        kls[row].add(compute.floats(), exact_logits[row], quantized_logits[row], part.rows);
      });
      done += part.rows;
      report(static_cast<double>(done) / head.rows);
    }
  });
  double sum = 0;
  for (const RunningKl& kl : kls) sum += kl.value();
  return sum / exact.rows;
}

// Under the Bradley-Terry model, to second order: a quarter of the variance of a score's error.
double preference_kl(std::span<const float> score, const train::MatrixView& exact,
                     const train::MatrixView& quantized) {
  double mean = 0;
  double mean_square = 0;
  for (int row = 0; row < exact.rows; ++row) {
    const double error = std::inner_product(score.begin(), score.end(), quantized.data[row], 0.0) -
                         std::inner_product(score.begin(), score.end(), exact.data[row], 0.0);
    mean += error / exact.rows;
    mean_square += error * error / exact.rows;
  }
  return (mean_square - mean * mean) / 4;
}

}  // namespace

std::optional<double> measure_held_out_kl(const SourceModel& source, const std::filesystem::path& packed,
                                          ProgressFn report) {
  const Job& job = source.job();
  const graph::Graph& graph = job.graph;
  const format::MappedContainer file(InputFile{packed}, format::kModelFile);
  const graph::Weights weights = runtime::read_weights(file, graph);
  const Windows& windows = source.held_out_windows();
  HiddenStates exact(job, windows);
  for (int layer = 0; layer < graph.layer_count(); ++layer) {
    exact.run_layer(layer, FloatLayer(job, layer).weights(),
                    [&] { report(kFloatTimeFraction * layer / graph.layer_count()); });
  }
  std::vector<float> quantized = packed_head_inputs(job, windows, file, weights, [&](double done) {
    report(kFloatTimeFraction + (kLayersTimeFraction - kFloatTimeFraction) * done);
  });
  const int hidden = graph.hidden_size();
  const train::MatrixView exact_rows = scored_rows(exact.values(), windows, hidden);
  const train::MatrixView quantized_rows =
      scored_rows({quantized.data(), static_cast<std::size_t>(hidden)}, windows, hidden);
  const auto after_part = [&](double done) {
    file.release();
    report(kLayersTimeFraction + (1 - kLayersTimeFraction) * done);
  };
  const double kl =
      graph.is_classifier
          ? preference_kl(source.description().score, exact_rows, quantized_rows)
          : next_token_kl(job, weights[graph.head()].matrix, exact_rows, quantized_rows, after_part);
  return std::isfinite(kl) ? std::optional(std::max(kl, kMinKl)) : std::nullopt;
}

}  // namespace kinglet::quantize
