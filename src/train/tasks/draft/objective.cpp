#include "train/tasks/draft/objective.h"

#include <numeric>

namespace kinglet::train {
namespace {

constexpr int kPartRows = 480;
// Weights the mean squared error in the LM head's input, which prevents memorizing a small dataset.
constexpr float kStateWeight = 8;

}  // namespace

DraftMetrics& DraftMetrics::operator+=(const DraftMetrics& other) {
  nats += other.nats;
  for (int link = 0; link < kLongestChain; ++link) {
    guesses[link] += other.guesses[link];
    right[link] += other.right[link];
  }
  return *this;
}

int DraftMetrics::total() const { return std::accumulate(guesses.begin(), guesses.end(), 0); }

Objective::Objective(Gemm& gemm, const speculative::Shape& shape, const Statistics& statistics,
                     const ReplyDataset& replies, int capacity)
    : gemm_(gemm),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      tokens_(shape.frequent),
      columns_(replies.recording().vocabulary, -1),
      head_(tables_.make(shape.frequent + capacity, shape.hidden)),
      head_bias_(shape.frequent + capacity),
      mean_row_(shape.hidden),
      finals_(tables_.make(kPartRows, shape.hidden)),
      wanted_(tables_.make(kPartRows, shape.frequent + capacity)),
      logits_(tables_.make(kPartRows, shape.frequent + capacity)),
      pointer_gradients_(tables_.make(capacity, kLongestExchange)),
      scratch_(tables_.make(gemm.compute().workers.count(), shape.hidden)),
      judges_(gemm.compute().workers.count(),
              TokenLoss(gemm.floats(), shape, shape.frequent + capacity, kLongestExchange)),
      marks_(capacity) {
  std::iota(tokens_.begin(), tokens_.end(), 0);
  std::iota(columns_.begin(), columns_.begin() + shape.frequent, 0);
  read_head();
}

// Subtracts the mean row, which changes no softmax and would only coarsen the rows' quantization.
void Objective::read_head() {
  std::ranges::fill(mean_row_, 0.0F);
  read_head_rows(0);
  const std::vector<float> shares(shape_.frequent, -1 / static_cast<float>(shape_.frequent));
  gemm_.floats().add_weighted(shares.data(), {head_.data, false, head_.stride, shape_.frequent},
                              shape_.hidden, mean_row_.data());
  read_head_rows(0);
}

void Objective::read_head_rows(int first) {
  const ComputeContext& compute = gemm_.compute();
  const kernels::FloatKernels& floats = gemm_.floats();
  compute.for_each_row(static_cast<int>(tokens_.size()) - first, [&](int index, int worker) {
    const int column = first + index;
    float* const row = head_[column];
    tensor::read_row(compute.path, compute.weights[compute.graph.head()].matrix, tokens_[column],
                     reinterpret_cast<std::int8_t*>(scratch_[worker]), row);
    floats.dots(row, {statistics_.final_means.data(), false, 0, 1}, shape_.hidden, &head_bias_[column]);
    floats.multiply(row, statistics_.final_spreads.data(), shape_.hidden, row);
    floats.add(row, mean_row_.data(), shape_.hidden, row);
  });
}

void Objective::choose_tokens(const DraftBatch& lesson) {
  for (; std::ssize(tokens_) > shape_.frequent; tokens_.pop_back()) columns_[tokens_.back()] = -1;
  for (const RecordedReply& exchange : lesson.exchanges) {
    for (const Token token : exchange.tokens) {
      if (columns_[token] >= 0) continue;
      columns_[token] = static_cast<int>(tokens_.size());
      tokens_.push_back(token);
    }
  }
  read_head_rows(shape_.frequent);
}

TokenResult Objective::judge(const DraftBatch& lesson, const DraftNetwork& student, int guess, int row,
                             int worker) {
  const DraftBatch::Guess& place = lesson.guesses[guess];
  return judges_[worker].judge({.text = lesson.exchanges[place.exchange].tokens.first(place.position + 1),
                                .columns = columns_,
                                .slots = student.slots_for(lesson, place),
                                .query = student.outputs().value[guess] + shape_.hidden,
                                .logits = {logits_[row], tokens_.size()},
                                .wanted = {wanted_[row], tokens_.size()},
                                .query_gradients = student.outputs().slope[guess] + shape_.hidden,
                                .similarity_gradients = pointer_gradients_[guess]});
}

void Objective::add_state_error(const DraftNetwork& student, int guess, int row) {
  const float share = kStateWeight / static_cast<float>(shape_.hidden);
  const float* const output = student.outputs().value[guess];
  float* const slopes = student.outputs().slope[guess];
  float* const error = finals_[row];
  for (int i = 0; i < shape_.hidden; ++i) {
    error[i] = output[i] - error[i];
    slopes[i] += 2 * share * error[i];
  }
  float squares = 0;
  gemm_.floats().dots(error, {error, false, 0, 1}, shape_.hidden, &squares);
  marks_[guess].loss += share * squares;
}

void Objective::backward_pointer(const DraftBatch& lesson, const DraftNetwork& student) const {
  const Rows slopes = student.slots().slope;
  gemm_.compute().for_each_row(lesson.tokens(),
                               [&](int row, int) { std::fill_n(slopes[row], shape_.slot(), 0.0F); });
  lesson.for_each_by_exchange(gemm_.compute(), {0, lesson.size()}, [&](int row, int) {
    const DraftBatch::Guess& guess = lesson.guesses[row];
    gemm_.floats().product({pointer_gradients_[row],
                            1,
                            0,
                            {student.outputs().value[row] + shape_.hidden, 0},
                            slopes.from(lesson.starts[guess.exchange], 2 * shape_.attention()).out(),
                            guess.slots(),
                            1,
                            speculative::kPointerSize,
                            true});
  });
}

DraftMetrics Objective::measure(const DraftBatch& lesson, const DraftNetwork& student, bool learns) {
  const ComputeContext& compute = gemm_.compute();
  choose_tokens(lesson);
  const View head = {head_, static_cast<int>(tokens_.size()), shape_.hidden};
  gemm_.pack(head, forward_);
  if (learns) gemm_.pack(head.transposed(), backward_);
  for (int first = 0; first < lesson.size(); first += kPartRows) {
    const int rows = std::min(kPartRows, lesson.size() - first);
    compute.for_each_row(rows, [&](int row, int) {
      const DraftBatch::Guess& guess = lesson.guesses[first + row];
      float* const state = finals_[row];
      replies_.read_state(lesson.exchanges[guess.exchange], guess.position, compute.graph.layer_count(),
                          state);
      for (int i = 0; i < shape_.hidden; ++i)
        state[i] = (state[i] - statistics_.final_means[i]) / statistics_.final_spreads[i];
    });
    gemm_.multiply({finals_, rows, shape_.hidden}, forward_, wanted_, head_bias_.data());
    gemm_.multiply({student.outputs().value.from(first, 0), rows, shape_.hidden}, forward_, logits_,
                   head_bias_.data());
    compute.for_each_row(rows, [&](int row, int worker) {
      marks_[first + row] = judge(lesson, student, first + row, row, worker);
    });
    if (!learns) continue;
    gemm_.multiply({logits_, rows, head.rows}, backward_, student.outputs().slope.from(first, 0));
    compute.for_each_row(rows, [&](int row, int) { add_state_error(student, first + row, row); });
  }
  if (learns) backward_pointer(lesson, student);

  DraftMetrics marks;
  total_loss_ = 0;
  for (int row = 0; row < lesson.size(); ++row) {
    const DraftBatch::Guess& guess = lesson.guesses[row];
    total_loss_ += marks_[row].loss;
    if (!lesson.is_in_reply(guess)) continue;
    marks.nats += marks_[row].nats;
    ++marks.guesses[guess.link];
    marks.right[guess.link] += marks_[row].is_right ? 1 : 0;
  }
  return marks;
}

}  // namespace kinglet::train
