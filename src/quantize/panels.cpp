#include "quantize/panels.h"

#include <algorithm>

#include "quantize/median.h"

namespace kinglet::quantize {
namespace {

using kernels::kPanelRows;

constexpr std::size_t kBatchBytes = 4 << 20;
constexpr int kPartialSums = 8;  // fixed, so that sums do not depend on the number of threads

// 1 for each of a panel's rows, but less for one whose output is an outlier among them.
std::vector<double> row_weights(std::span<const float> values, std::size_t columns,
                                std::span<const double> input_squares) {
  constexpr double kOutlierSquare = 16;  // times the median
  std::vector<double> squares(values.size() / columns, 1e-30);
  for (std::size_t index = 0; index < squares.size(); ++index) {
    const float* const row = &values[index * columns];
    for (std::size_t column = 0; column < input_squares.size(); ++column)
      squares[index] += double{row[column]} * row[column] * input_squares[column];
  }
  const double limit = kOutlierSquare * median_of(squares);
  std::vector<double> weights(squares.size());
  std::ranges::transform(squares, weights.begin(),
                         [&](double square) { return std::min(1.0, limit / square); });
  return weights;
}

}  // namespace

std::vector<float> read_panel(const Job& job, graph::WeightId weight, int panel) {
  const graph::WeightSpec& spec = job.graph.weights[weight];
  std::vector<float> rows(static_cast<std::size_t>(std::min(kPanelRows, spec.rows - panel * kPanelRows)) *
                          spec.columns);
  job.source.read(weight, panel * kPanelRows, rows);
  return rows;
}

void pack_matrix(const Job& job, graph::WeightId weight, tensor::BitWidth bits,
                 const tensor::InputProfile& input, FunctionRef<void(Bytes panels)> sink) {
  const graph::WeightSpec& spec = job.graph.weights[weight];
  const tensor::Matrix shape{.bits = bits, .rows = spec.rows, .columns = spec.columns};
  const int batch =
      std::min(shape.panel_count(),
               std::max(static_cast<int>(kBatchBytes / shape.panel_bytes()), job.workers.count()));
  std::vector<std::uint8_t> panels(batch * shape.panel_bytes());
  for (int first = 0; first < shape.panel_count(); first += batch) {
    const int count = std::min(batch, shape.panel_count() - first);
    job.workers.parallel_for(count, job.workers.count(), [&](int panel, int /*worker*/) {
      const std::vector<float> rows = read_panel(job, weight, first + panel);
      tensor::pack_panel(job.path, shape, input, rows.data(), static_cast<int>(rows.size() / spec.columns),
                         &panels[panel * shape.panel_bytes()]);
    });
    sink(std::as_bytes(std::span(panels).first(count * shape.panel_bytes())));
  }
}

std::vector<double> column_mean_squares(const Job& job, graph::WeightId leader,
                                        std::span<const double> input_squares) {
  const std::size_t columns = job.graph.weights[leader].columns;
  std::vector<std::vector<double>> partial_sums(kPartialSums, std::vector<double>(columns));
  int rows = 0;
  for (graph::WeightId weight = leader; weight < std::ssize(job.graph.weights); ++weight) {
    const graph::WeightSpec& spec = job.graph.weights[weight];
    if (spec.leader != leader) continue;
    rows += spec.rows;
    job.workers.parallel_for(kPartialSums, job.workers.count(), [&](int part, int /*worker*/) {
      for (int panel = part; panel * kPanelRows < spec.rows; panel += kPartialSums) {
        const std::vector<float> values = read_panel(job, weight, panel);
        const std::vector<double> weights = row_weights(values, columns, input_squares);
        for (std::size_t index = 0; index < weights.size(); ++index) {
          const float* const row = &values[index * columns];
          for (std::size_t column = 0; column < columns; ++column)
            partial_sums[part][column] += weights[index] * row[column] * row[column];
        }
      }
    });
  }
  std::vector<double> squares(columns);
  for (const std::vector<double>& part : partial_sums) {
    for (std::size_t column = 0; column < columns; ++column) squares[column] += part[column] / rows;
  }
  return squares;
}

}  // namespace kinglet::quantize
