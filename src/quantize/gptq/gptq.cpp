#include "quantize/gptq/gptq.h"

#include "quantize/allocation/bit_widths.h"
#include "tensor/grid.h"
#include "tensor/panel_writer.h"

namespace kinglet::quantize {
namespace {

using kernels::kGroupColumns;
using tensor::Grid;
using tensor::GroupCandidates;

constexpr int kGroupFloats = kGroupColumns * kLanes;
constexpr int kTilesPerThread = 4;  // between two calls of the sink

template <class T>
using Lanes = std::array<T, kLanes>;

// Quantizes up to kLanes rows at a time, on one thread. Its tiles are in HessianCholesky's column order.
class TileQuantizer {
 public:
  TileQuantizer(const Job& job, const HessianCholesky& cholesky, const GptqMatrix& matrix)
      : job_(job),
        cholesky_(cholesky),
        matrix_(matrix),
        shape_(shape_of(job.graph.weights[matrix.weight], matrix.bits)),
        size_(cholesky.size()),
        inverse_(tensor::inverse_of(matrix.multiplier)),
        importance_(size_),
        weights_(static_cast<std::size_t>(size_) * kLanes),
        correction_(weights_.size()),
        errors_(weights_.size()),
        codes_(weights_.size()),
        group_bytes_(weights_.size() / kGroupColumns) {
    for (int index = 0; index < size_; ++index) {
      const float relative = diagonal(index) / diagonal(0);
      importance_[cholesky.column_at(index)] = relative * relative;
    }
  }

  void quantize_tile(int first_row, std::uint8_t* panels) {
    const int rows = std::min(kLanes, shape_.rows - first_row);
    read(first_row, rows);
    if (matrix_.correlation[0].data != nullptr) compute_correction(first_row, rows);
    for (int first = size_ - kGroupColumns; first >= 0; first -= kGroupColumns) quantize_group(first);
    for (int row = 0; row < rows; ++row) {
      tensor::write_row(shape_.bits, row % kernels::kPanelRows, size_, scales_[row], &codes_[row * size_],
                        &group_bytes_[row * size_ / kGroupColumns],
                        panels + row / kernels::kPanelRows * shape_.panel_bytes());
    }
  }

 private:
  float diagonal(int index) const { return cholesky_.factor_row(index)[index]; }

  void read(int first_row, int rows) {
    std::vector<float> original(shape_.columns);
    std::vector<float> rotated(size_);
    tensor::GridSearch search(shape_.bits, importance_);
    scales_.fill(1);
    for (int row = 0; row < rows; ++row) {
      job_.source.read(matrix_.weight, first_row + row, original);
      tensor::smooth_and_rotate(job_.path, original, inverse_, rotated.data());
      scales_[row] = search.search(rotated.data()).scale;
      for (int index = 0; index < size_; ++index)
        weights_[index * kLanes + row] = rotated[cholesky_.column_at(index)];
    }
  }

  // James-Stein shrinkage. The difference of the two halves is pure noise, and their sum has as much noise.
  // So each group's correction shrinks by the fraction of it that is noise.
  void compute_correction(int first_row, int rows) {
    std::vector<float>& difference = errors_;
    std::ranges::fill(correction_, 0.0F);
    std::ranges::fill(difference, 0.0F);
    for (int row = 0; row < rows; ++row) {
      const float* const first_half = matrix_.correlation[0][first_row + row];
      const float* const second_half = matrix_.correlation[1][first_row + row];
      for (int index = 0; index < size_; ++index) {
        const int column = cholesky_.column_at(index);
        correction_[index * kLanes + row] = first_half[column] + second_half[column];
        difference[index * kLanes + row] = first_half[column] - second_half[column];
      }
    }
    cholesky_.whiten(correction_.data());
    cholesky_.whiten(difference.data());
    for (std::size_t first = 0; first < correction_.size(); first += kGroupFloats) {
      double total = 1e-100;
      double noise = 0;
      for (std::size_t i = first; i < first + kGroupFloats; ++i) {
        total += double{correction_[i]} * correction_[i];
        noise += double{difference[i]} * difference[i];
      }
      const auto shrinkage = static_cast<float>(std::max(1 - noise / total, 0.0));
      for (float& value : std::span(correction_).subspan(first, kGroupFloats)) value *= shrinkage;
    }
  }

  void quantize_group(int first) {
    cholesky_.multiply_group(first, first + kGroupColumns, size_, errors_.data(), feedback_.data());
    for (int i = 0; i < kGroupFloats; ++i) feedback_[i] += correction_[first * kLanes + i];
    const Lanes<std::uint8_t> bytes =
        is_grouped(shape_.bits) ? choose_group_bytes(first) : Lanes<std::uint8_t>{};
    try_group_bytes(first, bytes);
    const int column = cholesky_.column_at(first);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Grid grid = Grid::of(shape_.bits, scales_[lane], bytes[lane]);
      group_bytes_[(lane * size_ + column) / kGroupColumns] = bytes[lane];
      for (int i = 0; i < kGroupColumns; ++i)
        codes_[lane * size_ + column + i] = grid.code(static_cast<int>(levels_[i][lane]));
    }
  }

  // Calls `commit` for each index of the group, last to first, with the target values that would add no cost
  // there. `commit` must write that index's errors.
  template <class Commit>
  void sweep(int first, const Commit& commit) {
    for (int index = first + kGroupColumns - 1; index >= first; --index) {
      Lanes<float> target;
      std::copy_n(&feedback_[(index - first) * kLanes], kLanes, target.begin());
      cholesky_.add_row_product(index, index + 1, first + kGroupColumns,
                                errors_.data() + (index + 1) * kLanes, target.data());
      const float* const weights = &weights_[index * kLanes];
      const float inverse = 1 / diagonal(index);
      for (int lane = 0; lane < kLanes; ++lane) target[lane] = weights[lane] + target[lane] * inverse;
      commit(index, target, weights, &errors_[index * kLanes]);
    }
  }

  // Picks each row's group byte (step and zero point) by trial, since error feedback moves the weights.
  Lanes<std::uint8_t> choose_group_bytes(int first) {
    Lanes<tensor::Range> ranges{};
    sweep(first, [&](int, const Lanes<float>& target, const float* weights, float* errors) {
      for (int lane = 0; lane < kLanes; ++lane) {
        ranges[lane].include(target[lane]);
        errors[lane] = weights[lane] - target[lane];
      }
    });
    std::array<Lanes<std::uint8_t>, GroupCandidates::kMax> trials{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const GroupCandidates choices(shape_.bits, scales_[lane], ranges[lane]);
      for (int trial = 0; trial < GroupCandidates::kMax; ++trial)
        trials[trial][lane] = choices.bytes[trial % choices.count];
    }
    Lanes<std::uint8_t> best = trials.front();
    Lanes<float> best_costs = try_group_bytes(first, best);
    for (const Lanes<std::uint8_t>& bytes : std::span(trials).subspan(1)) {
      const Lanes<float> costs = try_group_bytes(first, bytes);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (costs[lane] < best_costs[lane])
          std::tie(best_costs[lane], best[lane]) = std::pair(costs[lane], bytes[lane]);
      }
    }
    return best;
  }

  // Quantizes the group with these bytes into levels_ and errors_, and returns each row's cost.
  Lanes<float> try_group_bytes(int first, const Lanes<std::uint8_t>& bytes) {
    Lanes<float> steps;
    Lanes<float> inverses;
    Lanes<float> lows;
    Lanes<float> highs;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Grid grid = Grid::of(shape_.bits, scales_[lane], bytes[lane]);
      steps[lane] = grid.step;
      inverses[lane] = 1 / grid.step;
      lows[lane] = static_cast<float>(grid.low);
      highs[lane] = static_cast<float>(grid.high);
    }
    Lanes<float> costs{};
    sweep(first, [&](int index, const Lanes<float>& target, const float* weights, float* errors) {
      const float importance = importance_[cholesky_.column_at(index)];
      Lanes<float> levels;
      for (int lane = 0; lane < kLanes; ++lane) {
        const float low = lows[lane];
        const float high = highs[lane];
        const float exact = target[lane] * inverses[lane];
        const float raised = exact > low ? exact : low;
        levels[lane] = (raised < high ? raised : high) + tensor::kRoundingMagic - tensor::kRoundingMagic;
        const float residual = target[lane] - levels[lane] * steps[lane];
        costs[lane] += residual * residual * importance;
      }
      for (int lane = 0; lane < kLanes; ++lane) errors[lane] = weights[lane] - levels[lane] * steps[lane];
      levels_[index - first] = levels;
    });
    return costs;
  }

  const Job& job_;
  const HessianCholesky& cholesky_;
  const GptqMatrix& matrix_;
  tensor::Matrix shape_;
  int size_;
  std::vector<float> inverse_;
  std::vector<float> importance_;  // by column
  std::vector<float> weights_;
  std::vector<float> correction_;    // the whitened error correlation
  std::vector<float> errors_;        // the weights minus their quantized values
  std::vector<std::uint8_t> codes_;  // these two by row and column
  std::vector<std::uint8_t> group_bytes_;
  Lanes<float> scales_{};
  std::array<float, kGroupFloats> feedback_{};  // into the current group, from all finished groups
  std::array<Lanes<float>, kGroupColumns> levels_{};
};

}  // namespace

void quantize_with_gptq(const Job& job, const HessianCholesky& cholesky, const GptqMatrix& matrix,
                        FunctionRef<void(Bytes panels)> sink) {
  const tensor::Matrix shape = shape_of(job.graph.weights[matrix.weight], matrix.bits);
  const int threads = job.workers.count();
  std::vector<TileQuantizer> quantizers(threads, TileQuantizer(job, cholesky, matrix));
  const int step = threads * kTilesPerThread * kLanes;
  std::vector<std::uint8_t> panels;
  for (int first = 0; first < shape.rows; first += step) {
    tensor::Matrix part = shape;
    part.rows = std::min(step, shape.rows - first);
    panels.assign(part.bytes(), 0);
    job.workers.parallel_for((part.rows + kLanes - 1) / kLanes, threads, [&](int tile, int worker) {
      quantizers[worker].quantize_tile(first + tile * kLanes,
                                       &panels[tile * (kLanes / kernels::kPanelRows) * shape.panel_bytes()]);
    });
    sink(std::as_bytes(std::span(panels)));
  }
}

}  // namespace kinglet::quantize
