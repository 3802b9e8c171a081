#include "train/draft/objective.h"

#include <cmath>
#include <numeric>

#include "draft/pointer.h"

namespace kinglet::train {
namespace {

constexpr int kPartRows = 480;
constexpr int kScratchRows = 4;

int index_of_largest(const kernels::FloatKernels& floats, const float* x, int count) {
  return static_cast<int>(std::find(x, x + count - 1, floats.largest(x, count)) - x);
}

// x = x * factor + y * y_factor
void blend(const kernels::FloatKernels& floats, float* x, float factor, const float* y, float y_factor,
           int count) {
  const std::array factors = {factor - 1, y_factor};
  floats.add_weighted(factors.data(), {x, false, 0, 1}, count, x);
  floats.add_weighted(&factors[1], {y, false, 0, 1}, count, x);
}

}  // namespace

Marks& Marks::operator+=(const Marks& other) {
  nats += other.nats;
  for (int link = 0; link < kLongestChain; ++link) {
    guesses[link] += other.guesses[link];
    right[link] += other.right[link];
  }
  return *this;
}

int Marks::total() const { return std::accumulate(guesses.begin(), guesses.end(), 0); }

Objective::Objective(Algebra& algebra, const draft::Shape& shape, const Statistics& statistics,
                     const Replies& replies, int capacity, const Weights& weights)
    : algebra_(algebra),
      shape_(shape),
      statistics_(statistics),
      replies_(replies),
      weights_(weights),
      tokens_(shape.frequent),
      columns_(replies.recording().vocabulary, -1),
      head_(tables_.make(shape.frequent + capacity, shape.hidden)),
      head_bias_(shape.frequent + capacity),
      mean_row_(shape.hidden),
      finals_(tables_.make(kPartRows, shape.hidden)),
      wanted_(tables_.make(kPartRows, shape.frequent + capacity)),
      logits_(tables_.make(kPartRows, shape.frequent + capacity)),
      pointer_slopes_(tables_.make(capacity, kLongestExchange)),
      scratch_(tables_.make(kScratchRows * algebra.machine().workers.count(),
                            std::max(shape.frequent + capacity, shape.hidden))),
      marks_(capacity) {
  std::iota(tokens_.begin(), tokens_.end(), 0);
  std::iota(columns_.begin(), columns_.begin() + shape.frequent, 0);
  read_head();
}

// What all rows share changes no softmax, and would only coarsen their rounding.
void Objective::read_head() {
  std::ranges::fill(mean_row_, 0.0F);
  read_head_rows(0);
  const std::vector<float> shares(shape_.frequent, -1 / static_cast<float>(shape_.frequent));
  algebra_.floats().add_weighted(shares.data(), {head_.data, false, head_.stride, shape_.frequent},
                                 shape_.hidden, mean_row_.data());
  read_head_rows(0);
}

void Objective::read_head_rows(int first) {
  const Machine& machine = algebra_.machine();
  const kernels::FloatKernels& floats = algebra_.floats();
  machine.for_each_row(static_cast<int>(tokens_.size()) - first, [&](int index, int worker) {
    const int column = first + index;
    float* const row = head_[column];
    tensor::read_row(machine.path, machine.weights[machine.graph.head()].matrix, tokens_[column],
                     reinterpret_cast<std::int8_t*>(scratch_[kScratchRows * worker]), row);
    floats.dots(row, {statistics_.final_means.data(), false, 0, 1}, shape_.hidden, &head_bias_[column]);
    floats.multiply(row, statistics_.final_spreads.data(), shape_.hidden, row);
    floats.add(row, mean_row_.data(), shape_.hidden, row);
  });
}

void Objective::choose_tokens(const Lesson& lesson) {
  for (; std::ssize(tokens_) > shape_.frequent; tokens_.pop_back()) columns_[tokens_.back()] = -1;
  for (const Exchange& exchange : lesson.exchanges) {
    for (const Token token : exchange.tokens) {
      if (columns_[token] >= 0) continue;
      columns_[token] = static_cast<int>(tokens_.size());
      tokens_.push_back(token);
    }
  }
  read_head_rows(shape_.frequent);
}

// Leaves the logits' slopes in their place, and sets those of the pointer's query and the gates.
Objective::Mark Objective::judge(const Lesson& lesson, const Student& student, int guess, int row,
                                 int worker) const {
  const kernels::FloatKernels& floats = algebra_.floats();
  const auto count = static_cast<int>(tokens_.size());
  const Lesson::Guess& place = lesson.guesses[guess];
  const auto text = lesson.exchanges[place.exchange].tokens.first(place.position + 1);
  const draft::Slots slots = student.slots_for(lesson, place);
  const float* const query = student.outputs().value[guess] + shape_.hidden;
  const float* const gates = query + draft::kPointerSize;
  float* const logits = logits_[row];
  float* const wanted = wanted_[row];                          // the target's chances
  float* const chances = scratch_[kScratchRows * worker];      // the head's
  float* const totals = scratch_[kScratchRows * worker + 1];   // with the pointer's weights
  float* const offered = scratch_[kScratchRows * worker + 2];  // those weights, by slot
  float* const slopes = pointer_slopes_[guess];

  const int best = index_of_largest(floats, wanted, count);
  floats.softmax(wanted, 1 / weights_.temperature, count);
  const float top = floats.largest(logits, count);
  std::copy_n(logits, count, chances);
  floats.softmax(chances, 1, count);
  const float log_total = top - std::log(floats.largest(chances, count));
  float expected_logit = 0;
  floats.dots(wanted, {logits, false, 0, 1}, count, &expected_logit);
  const double nats_alone = log_total - expected_logit;

  // As at run time, only frequent tokens and those of the text can be guessed.
  int guessed = index_of_largest(floats, chances, shape_.frequent);
  for (const Token token : text) {
    if (chances[columns_[token]] > chances[guessed]) guessed = columns_[token];
    totals[columns_[token]] = 0;
  }
  const auto column_of = [&](int slot) { return columns_[text[slot + 1]]; };
  floats.dots(query, slots.from(2 * shape_.attention()), draft::kPointerSize, offered);
  double sum = 1;
  for (int slot = 0; slot < slots.count; ++slot) {
    const int column = column_of(slot);
    offered[slot] =
        draft::pointer_weight(gates, draft::Echo(text, slot), offered[slot], logits[column] - log_total);
    if (totals[column] == 0)
      totals[column] = std::exp(std::max(logits[column] - log_total, draft::kLeastLogWeight));
    totals[column] += offered[slot];
    sum += offered[slot];
  }

  float* const query_slope = student.outputs().slope[guess] + shape_.hidden;
  float* const gate_slopes = query_slope + draft::kPointerSize;
  std::fill_n(query_slope, draft::kPointerSize + draft::kGates, 0.0F);
  float* const pulls = scratch_[kScratchRows * worker + 3];  // the slopes of the head's log chances
  std::fill_n(pulls, count, 0.0F);
  const float mixed = 1 - weights_.alone;
  float heaviest = chances[guessed];
  double pull = -1;
  for (int slot = 0; slot < slots.count; ++slot) {
    const int column = column_of(slot);
    const draft::Echo echo(text, slot);
    const float slope = mixed * offered[slot] * static_cast<float>(1 / sum - wanted[column] / totals[column]);
    slopes[slot] = slope * draft::kScoreScale;
    gate_slopes[echo.kind] += slope;
    gate_slopes[draft::kScatteredGate] += slope * echo.scattered;
    gate_slopes[draft::kDistanceGate] += slope * echo.distance;
    gate_slopes[draft::kAgreementGate] += slope * draft::kAgreementScale * (logits[column] - log_total);
    // What the pointer explains of a token, the head need not.
    const float relief = mixed * wanted[column] * offered[slot] / totals[column] +
                         slope * draft::kAgreementScale * gates[draft::kAgreementGate];
    pulls[column] += relief;
    pull += relief;
    if (totals[column] > heaviest) std::tie(guessed, heaviest) = std::pair(column, totals[column]);
  }
  floats.add_weighted(slopes, slots.from(2 * shape_.attention()), draft::kPointerSize, query_slope);
  double nats = nats_alone + std::log(sum);
  for (int slot = 0; slot < slots.count; ++slot) {
    const int column = column_of(slot);
    if (totals[column] == 0) continue;
    nats -= wanted[column] * (std::log(std::exchange(totals[column], 0.0F)) - (logits[column] - log_total));
  }
  blend(floats, pulls, 1, wanted, -1, count);
  blend(floats, pulls, 1, chances, static_cast<float>(-pull), count);
  std::copy_n(pulls, count, logits);
  return {nats, mixed * nats + weights_.alone * nats_alone, tokens_[guessed], guessed == best};
}

void Objective::add_state_error(const Student& student, int guess, int row) {
  const kernels::FloatKernels& floats = algebra_.floats();
  float* const error = finals_[row];
  blend(floats, error, -1, student.outputs().value[guess], 1, shape_.hidden);
  const float share = weights_.state / static_cast<float>(shape_.hidden);
  float squares = 0;
  floats.dots(error, {error, false, 0, 1}, shape_.hidden, &squares);
  marks_[guess].loss += share * squares;
  blend(floats, student.outputs().slope[guess], 1, error, 2 * share, shape_.hidden);
}

void Objective::spread_pointer_slopes(const Lesson& lesson, const Student& student) const {
  const Rows slopes = student.slots().slope;
  algebra_.machine().for_each_row(lesson.tokens(),
                                  [&](int row, int) { std::fill_n(slopes[row], shape_.slot(), 0.0F); });
  lesson.for_each_by_exchange(algebra_.machine(), {0, lesson.size()}, [&](int row, int) {
    const Lesson::Guess& guess = lesson.guesses[row];
    algebra_.floats().product({pointer_slopes_[row],
                               1,
                               0,
                               {student.outputs().value[row] + shape_.hidden, 0},
                               slopes.from(lesson.starts[guess.exchange], 2 * shape_.attention()).out(),
                               guess.slots(),
                               1,
                               draft::kPointerSize,
                               true});
  });
}

Marks Objective::measure(const Lesson& lesson, const Student& student, bool learns) {
  const Machine& machine = algebra_.machine();
  choose_tokens(lesson);
  const View head = {head_, static_cast<int>(tokens_.size()), shape_.hidden};
  algebra_.pack(head, forward_);
  if (learns) algebra_.pack(head.transposed(), backward_);
  for (int first = 0; first < lesson.size(); first += kPartRows) {
    const int rows = std::min(kPartRows, lesson.size() - first);
    machine.for_each_row(rows, [&](int row, int) {
      const Lesson::Guess& guess = lesson.guesses[first + row];
      float* const state = finals_[row];
      replies_.read_state(lesson.exchanges[guess.exchange], guess.position, machine.graph.layer_count(),
                          state);
      for (int i = 0; i < shape_.hidden; ++i)
        state[i] = (state[i] - statistics_.final_means[i]) / statistics_.final_spreads[i];
    });
    algebra_.multiply({finals_, rows, shape_.hidden}, forward_, wanted_, head_bias_.data());
    algebra_.multiply({student.outputs().value.from(first, 0), rows, shape_.hidden}, forward_, logits_,
                      head_bias_.data());
    machine.for_each_row(rows, [&](int row, int worker) {
      marks_[first + row] = judge(lesson, student, first + row, row, worker);
    });
    if (!learns) continue;
    algebra_.multiply({logits_, rows, head.rows}, backward_, student.outputs().slope.from(first, 0));
    machine.for_each_row(rows, [&](int row, int) { add_state_error(student, first + row, row); });
  }
  if (learns) spread_pointer_slopes(lesson, student);

  Marks marks;
  total_loss_ = 0;
  for (int row = 0; row < lesson.size(); ++row) {
    const Lesson::Guess& guess = lesson.guesses[row];
    total_loss_ += marks_[row].loss;
    if (!lesson.is_in_reply(guess)) continue;
    marks.nats += marks_[row].nats;
    ++marks.guesses[guess.link];
    marks.right[guess.link] += marks_[row].is_right ? 1 : 0;
  }
  return marks;
}

}  // namespace kinglet::train
