#include "quantize/distill/kl_loss.h"

#include <cmath>
#include <numeric>

namespace kinglet::quantize {
namespace {

using train::Rows;

constexpr int kScoredRows = 256;   // bounds the logits held at once
constexpr int kPartTokens = 2048;  // share a scale when the gradient is quantized

train::ComputeContext for_scoring(train::ComputeContext compute) {
  compute.capacity = kScoredRows;
  return compute;
}

}  // namespace

KlLoss::Side::Side(const train::ComputeContext& whole, train::RowArena& tables)
    : compute(for_scoring(whole)),
      head(whole.weights[whole.graph.head()].matrix),
      products(compute, std::max(head.columns, kPartTokens)),
      logits(tables.make(kScoredRows, head.rows)) {}

void KlLoss::Side::score(int rows, Rows hidden) {
  products.begin_forward(head, rows);
  compute.for_each_row(rows, [&](int row, int worker) { products.set(row, hidden[row], worker); });
  products.forward(std::array{train::QuantizedLinear::Output{head, nullptr, logits}});
}

KlLoss::KlLoss(const train::ComputeContext& student, const train::ComputeContext& teacher)
    : student_(student, tables_),
      teacher_(teacher, tables_),
      scratch_(tables_.make(student.workers.count(), student.graph.vocabulary())) {}

// Overwrites the student's logits with their gradient. Either vocabulary may be padded beyond the other.
double KlLoss::compare(int row, int worker) const {
  const kernels::FloatKernels& floats = student_.compute.floats();
  const int count = std::min(student_.head.rows, teacher_.head.rows);
  float* const own = student_.logits[row];
  float* const wanted = teacher_.logits[row];
  float* const gaps = scratch_[worker];
  const float own_top = floats.largest(own, count);
  const float wanted_top = floats.largest(wanted, count);
  for (int i = 0; i < count; ++i) gaps[i] = (wanted[i] - wanted_top) - (own[i] - own_top);
  const float own_share = 1 / floats.exponentials(own, own_top, 1, count, own);
  const float wanted_share = 1 / floats.exponentials(wanted, wanted_top, 1, count, wanted);
  float weighted_gap = 0;
  floats.dots(gaps, {wanted, false, 0, 1}, count, &weighted_gap);
  for (int i = 0; i < count; ++i) own[i] = own[i] * own_share - wanted[i] * wanted_share;
  std::fill(own + count, own + student_.head.rows, 0.0F);
  return double{weighted_gap} * wanted_share + std::log(double{wanted_share} / own_share);
}

double KlLoss::measure(int rows, Rows student, Rows teacher, Rows gradient) {
  std::vector<double> losses(rows);
  for (int first = 0; first < rows; first += kScoredRows) {
    const int count = std::min(kScoredRows, rows - first);
    student_.score(count, student.from(first, 0));
    teacher_.score(count, teacher.from(first, 0));
    student_.compute.for_each_row(count,
                                  [&](int row, int worker) { losses[first + row] = compare(row, worker); });
    for (int token = 0; gradient.data != nullptr && token < student_.head.rows; token += kPartTokens) {
      const tensor::Matrix part = student_.head.part(token, kPartTokens);
      student_.products.begin_backward(part, count);
      student_.compute.for_each_row(count, [&](int row, int worker) {
        student_.products.set(row, student_.logits[row] + token, worker);
      });
      student_.products.backward(part, gradient.from(first, 0), token > 0);
    }
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace kinglet::quantize
