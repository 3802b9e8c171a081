#include "quantize/distill/kl_loss.h"

#include <cmath>
#include <numeric>

#include "graph/soft_cap.h"

namespace kinglet::quantize {
namespace {

using train::Rows;

constexpr int kScoredRows = 256;   // bounds the logits held at once
constexpr int kPartTokens = 2048;  // share a scale when the gradient is quantized

}  // namespace

KlLoss::OutputHead::OutputHead(const train::ComputeContext& model, train::RowArena& arena)
    : compute(model.with_capacity(kScoredRows)),
      head(model.weights[model.graph.head()].matrix),
      linear(compute.make_linear(std::max(head.columns, kPartTokens))),
      logits(arena.make(kScoredRows, head.rows)) {}

void KlLoss::OutputHead::compute_logits(int rows, Rows hidden) {
  linear.begin_forward(head, rows);
  compute.for_each_row(rows, [&](int row, int worker) { linear.set(row, hidden[row], worker); });
  linear.forward(std::array{train::QuantizedLinear::Output{head, nullptr, logits}});
}

KlLoss::KlLoss(const train::ComputeContext& student, const train::ComputeContext& teacher)
    : student_(student, arena_),
      teacher_(teacher, arena_),
      scratch_(arena_.make(2 * student.workers.count(), student.graph.vocabulary())) {}

// Overwrites the student's logits with their gradient. Either vocabulary may be padded beyond the other.
double KlLoss::row_kl(int row, int worker) const {
  const kernels::FloatKernels& floats = student_.compute.floats();
  const int count = std::min(student_.head.rows, teacher_.head.rows);
  float* const student_logits = student_.logits[row];
  float* const teacher_logits = teacher_.logits[row];
  float* const diffs = scratch_[worker];
  const float cap = student_.compute.graph.logit_cap;
  graph::soft_cap(floats, cap, student_logits, count);
  graph::soft_cap(floats, teacher_.compute.graph.logit_cap, teacher_logits, count);
  float* const derivatives = scratch_[student_.compute.workers.count() + worker];
  for (int i = 0; cap != 0 && i < count; ++i)
    derivatives[i] = graph::soft_cap_derivative(cap, student_logits[i]);
  const float student_max = floats.largest(student_logits, count);
  const float teacher_max = floats.largest(teacher_logits, count);
  for (int i = 0; i < count; ++i)
    diffs[i] = (teacher_logits[i] - teacher_max) - (student_logits[i] - student_max);
  const float student_inverse_sum =
      1 / floats.exponentials(student_logits, student_max, 1, count, student_logits);
  const float teacher_inverse_sum =
      1 / floats.exponentials(teacher_logits, teacher_max, 1, count, teacher_logits);
  const float weighted_diff = tensor::dot(floats, diffs, teacher_logits, count);
  for (int i = 0; i < count; ++i)
    student_logits[i] = student_logits[i] * student_inverse_sum - teacher_logits[i] * teacher_inverse_sum;
  if (cap != 0) floats.multiply(student_logits, derivatives, count, student_logits);
  std::fill(student_logits + count, student_logits + student_.head.rows, 0.0F);
  return double{weighted_diff} * teacher_inverse_sum +
         std::log(double{teacher_inverse_sum} / student_inverse_sum);
}

double KlLoss::measure(int rows, Rows student, Rows teacher, Rows gradient) {
  std::vector<double> losses(rows);
  for (int first = 0; first < rows; first += kScoredRows) {
    const int count = std::min(kScoredRows, rows - first);
    student_.compute_logits(count, student.from(first, 0));
    teacher_.compute_logits(count, teacher.from(first, 0));
    student_.compute.for_each_row(count,
                                  [&](int row, int worker) { losses[first + row] = row_kl(row, worker); });
    for (int token = 0; gradient.data != nullptr && token < student_.head.rows; token += kPartTokens) {
      const tensor::Matrix part = student_.head.row_slice(token, kPartTokens);
      student_.linear.begin_backward(part, count);
      student_.compute.for_each_row(count, [&](int row, int worker) {
        student_.linear.set(row, student_.logits[row] + token, worker);
      });
      student_.linear.backward(part, gradient.from(first, 0), token > 0);
    }
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace kinglet::quantize
