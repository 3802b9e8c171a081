#include "quantize/gptq/gptq.h"

#include "quantize/allocation/bit_widths.h"
#include "tensor/grid.h"
#include "tensor/panel_writer.h"

namespace kinglet::quantize {
namespace {

using kernels::kGroupColumns;
using tensor::Grid;
using tensor::GroupChoices;

constexpr int kGroupFloats = kGroupColumns * kLanes;
constexpr int kTilesForThread = 4;  // between two calls of the sink

template <class T>
using Lanes = std::array<T, kLanes>;

// Quantizes up to kLanes rows at a time, on one thread. Its tiles are in HessianCholesky's column order.
class TileQuantizer {
 public:
  TileQuantizer(const Job& job, const HessianCholesky& cholesky, const GptqMatrix& rounding)
      : job_(job),
        cholesky_(cholesky),
        rounding_(rounding),
        shape_(shape_of(job.graph.weights[rounding.weight], rounding.width)),
        size_(cholesky.size()),
        inverse_(tensor::inverse_of(rounding.multiplier)),
        importance_(size_),
        weights_(static_cast<std::size_t>(size_) * kLanes),
        wanted_(weights_.size()),
        errors_(weights_.size()),
        codes_(weights_.size()),
        group_bytes_(weights_.size() / kGroupColumns) {
    for (int place = 0; place < size_; ++place) {
      const float relative = diagonal(place) / diagonal(0);
      importance_[cholesky.column_at(place)] = relative * relative;
    }
  }

  void round(int first_row, std::uint8_t* panels) {
    const int rows = std::min(kLanes, shape_.rows - first_row);
    read(first_row, rows);
    if (rounding_.shortfall[0].data != nullptr) find_wanted(first_row, rows);
    for (int first = size_ - kGroupColumns; first >= 0; first -= kGroupColumns) round_group(first);
    for (int row = 0; row < rows; ++row) {
      tensor::write_row(shape_.width, row % kernels::kPanelRows, size_, scales_[row], &codes_[row * size_],
                        &group_bytes_[row * size_ / kGroupColumns],
                        panels + row / kernels::kPanelRows * shape_.panel_bytes());
    }
  }

 private:
  float diagonal(int place) const { return cholesky_.line(place)[place]; }

  void read(int first_row, int rows) {
    std::vector<float> plain(shape_.columns);
    std::vector<float> rotated(size_);
    tensor::GridSearch search(shape_.width, importance_);
    scales_.fill(1);
    for (int row = 0; row < rows; ++row) {
      job_.source.read(rounding_.weight, first_row + row, plain);
      tensor::transform(job_.path, plain, inverse_, rotated.data());
      scales_[row] = search.search(rotated.data()).scale;
      for (int place = 0; place < size_; ++place)
        weights_[place * kLanes + row] = rotated[cholesky_.column_at(place)];
    }
  }

  // James-Stein shrinkage. The difference of the two halves is pure noise, and their sum has as much noise.
  // So each group's correction shrinks by the fraction of it that is noise.
  void find_wanted(int first_row, int rows) {
    std::vector<float>& chance = errors_;
    std::ranges::fill(wanted_, 0.0F);
    std::ranges::fill(chance, 0.0F);
    for (int row = 0; row < rows; ++row) {
      const float* const one = rounding_.shortfall[0][first_row + row];
      const float* const other = rounding_.shortfall[1][first_row + row];
      for (int place = 0; place < size_; ++place) {
        const int column = cholesky_.column_at(place);
        wanted_[place * kLanes + row] = one[column] + other[column];
        chance[place * kLanes + row] = one[column] - other[column];
      }
    }
    cholesky_.whiten(wanted_.data());
    cholesky_.whiten(chance.data());
    for (std::size_t first = 0; first < wanted_.size(); first += kGroupFloats) {
      double total = 1e-100;
      double noise = 0;
      for (std::size_t i = first; i < first + kGroupFloats; ++i) {
        total += double{wanted_[i]} * wanted_[i];
        noise += double{chance[i]} * chance[i];
      }
      const auto kept = static_cast<float>(std::max(1 - noise / total, 0.0));
      for (float& value : std::span(wanted_).subspan(first, kGroupFloats)) value *= kept;
    }
  }

  void round_group(int first) {
    cholesky_.sum_group(first, first + kGroupColumns, size_, errors_.data(), pulls_.data());
    for (int i = 0; i < kGroupFloats; ++i) pulls_[i] += wanted_[first * kLanes + i];
    const Lanes<std::uint8_t> bytes = is_grouped(shape_.width) ? choose_bytes(first) : Lanes<std::uint8_t>{};
    try_bytes(first, bytes);
    const int column = cholesky_.column_at(first);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Grid grid = Grid::of(shape_.width, scales_[lane], bytes[lane]);
      group_bytes_[(lane * size_ + column) / kGroupColumns] = bytes[lane];
      for (int i = 0; i < kGroupColumns; ++i)
        codes_[lane * size_ + column + i] = grid.code(static_cast<int>(levels_[i][lane]));
    }
  }

  // Calls `commit` for each index of the group, last to first, with the target values that would add no cost
  // there. `commit` must write that index's errors.
  template <class Settle>
  void sweep(int first, const Settle& settle) {
    for (int place = first + kGroupColumns - 1; place >= first; --place) {
      Lanes<float> ideal;
      std::copy_n(&pulls_[(place - first) * kLanes], kLanes, ideal.begin());
      cholesky_.add_line(place, place + 1, first + kGroupColumns, errors_.data() + (place + 1) * kLanes,
                         ideal.data());
      const float* const weights = &weights_[place * kLanes];
      const float inverse = 1 / diagonal(place);
      for (int lane = 0; lane < kLanes; ++lane) ideal[lane] = weights[lane] + ideal[lane] * inverse;
      settle(place, ideal, weights, &errors_[place * kLanes]);
    }
  }

  // Picks each row's group byte (step and zero point) by trial, since error feedback moves the weights.
  Lanes<std::uint8_t> choose_bytes(int first) {
    Lanes<tensor::Range> ranges{};
    sweep(first, [&](int, const Lanes<float>& ideal, const float* weights, float* errors) {
      for (int lane = 0; lane < kLanes; ++lane) {
        ranges[lane].include(ideal[lane]);
        errors[lane] = weights[lane] - ideal[lane];
      }
    });
    std::array<Lanes<std::uint8_t>, GroupChoices::kMax> trials{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const GroupChoices choices(shape_.width, scales_[lane], ranges[lane]);
      for (int trial = 0; trial < GroupChoices::kMax; ++trial)
        trials[trial][lane] = choices.bytes[trial % choices.count];
    }
    Lanes<std::uint8_t> best = trials.front();
    Lanes<float> least = try_bytes(first, best);
    for (const Lanes<std::uint8_t>& bytes : std::span(trials).subspan(1)) {
      const Lanes<float> costs = try_bytes(first, bytes);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (costs[lane] < least[lane])
          std::tie(least[lane], best[lane]) = std::pair(costs[lane], bytes[lane]);
      }
    }
    return best;
  }

  // Quantizes the group with these bytes into levels_ and errors_, and returns each row's cost.
  Lanes<float> try_bytes(int first, const Lanes<std::uint8_t>& bytes) {
    Lanes<float> steps;
    Lanes<float> inverses;
    Lanes<float> lows;
    Lanes<float> highs;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Grid grid = Grid::of(shape_.width, scales_[lane], bytes[lane]);
      steps[lane] = grid.step;
      inverses[lane] = 1 / grid.step;
      lows[lane] = static_cast<float>(grid.low);
      highs[lane] = static_cast<float>(grid.high);
    }
    Lanes<float> costs{};
    sweep(first, [&](int place, const Lanes<float>& ideal, const float* weights, float* errors) {
      const float importance = importance_[cholesky_.column_at(place)];
      Lanes<float> levels;
      for (int lane = 0; lane < kLanes; ++lane) {
        const float low = lows[lane];
        const float high = highs[lane];
        const float exact = ideal[lane] * inverses[lane];
        const float raised = exact > low ? exact : low;
        levels[lane] = (raised < high ? raised : high) + tensor::kRounder - tensor::kRounder;
        const float miss = ideal[lane] - levels[lane] * steps[lane];
        costs[lane] += miss * miss * importance;
      }
      for (int lane = 0; lane < kLanes; ++lane) errors[lane] = weights[lane] - levels[lane] * steps[lane];
      levels_[place - first] = levels;
    });
    return costs;
  }

  const Job& job_;
  const HessianCholesky& cholesky_;
  const GptqMatrix& rounding_;
  tensor::Matrix shape_;
  int size_;
  std::vector<float> inverse_;
  std::vector<float> importance_;  // by column
  std::vector<float> weights_;
  std::vector<float> wanted_;        // the whitened error correlation
  std::vector<float> errors_;        // the weights minus their quantized values
  std::vector<std::uint8_t> codes_;  // these two by row and column
  std::vector<std::uint8_t> group_bytes_;
  Lanes<float> scales_{};
  std::array<float, kGroupFloats> pulls_{};  // into the current group, from all finished groups
  std::array<Lanes<float>, kGroupColumns> levels_{};
};

}  // namespace

void quantize_with_gptq(const Job& job, const HessianCholesky& cholesky, const GptqMatrix& rounding,
                        FunctionRef<void(Bytes panels)> sink) {
  const tensor::Matrix shape = shape_of(job.graph.weights[rounding.weight], rounding.width);
  const int threads = job.workers.count();
  std::vector<TileQuantizer> rounders(threads, TileQuantizer(job, cholesky, rounding));
  const int step = threads * kTilesForThread * kLanes;
  std::vector<std::uint8_t> panels;
  for (int first = 0; first < shape.rows; first += step) {
    tensor::Matrix part = shape;
    part.rows = std::min(step, shape.rows - first);
    panels.assign(part.bytes(), 0);
    job.workers.parallel_for((part.rows + kLanes - 1) / kLanes, threads, [&](int tile, int worker) {
      rounders[worker].round(first + tile * kLanes,
                             &panels[tile * (kLanes / kernels::kPanelRows) * shape.panel_bytes()]);
    });
    sink(std::as_bytes(std::span(panels)));
  }
}

}  // namespace kinglet::quantize
