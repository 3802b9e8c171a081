// How far the draft's guesses are from the target's own choices: the shared head, and the sum of the losses.
#pragma once

#include "train/draft/judge.h"
#include "train/draft/student.h"

namespace kinglet::train {

// Over the guesses that lie in replies.
struct Marks {
  double nats = 0;
  std::array<int, kLongestChain> guesses{};  // by link
  std::array<int, kLongestChain> right{};

  Marks& operator+=(const Marks& other);
  int total() const;
  double loss() const { return nats / std::max(total(), 1); }
  double first_right() const { return static_cast<double>(right[0]) / std::max(guesses[0], 1); }
};

class Objective {
 public:
  Objective(Algebra& algebra, const draft::Shape& shape, const Statistics& statistics, const Replies& replies,
            int capacity);

  void read_head();  // again, if the statistics have changed
  // After Student::forward(). If it `learns`, it sets the slopes that Student::backward() needs.
  Marks measure(const Lesson& lesson, const Student& student, bool learns);
  // The sum that those slopes are the gradient of, in the last call.
  double total_loss() const { return total_loss_; }
  Token guessed(int guess) const { return tokens_[marks_[guess].guessed]; }

 private:
  void read_head_rows(int first);
  void choose_tokens(const Lesson& lesson);
  Mark judge(const Lesson& lesson, const Student& student, int guess, int row, int worker);
  void add_state_error(const Student& student, int guess, int row);
  void spread_pointer_slopes(const Lesson& lesson, const Student& student) const;

  Algebra& algebra_;
  draft::Shape shape_;
  const Statistics& statistics_;
  const Replies& replies_;
  Tables tables_;

  // The softmax is over the frequent tokens and the lesson's own. Each has a column.
  std::vector<Token> tokens_;
  std::vector<int> columns_;  // by token, or -1
  Rows head_;                 // by column, in the units of Statistics
  std::vector<float> head_bias_;
  std::vector<float> mean_row_;
  Packed forward_;
  Packed backward_;

  Rows finals_;  // these three for a part of the guesses
  Rows wanted_;
  Rows logits_;
  Rows pointer_slopes_;        // [guess][slot]
  Rows scratch_;               // by worker
  std::vector<Judge> judges_;  //
  std::vector<Mark> marks_;    // by guess
  double total_loss_ = 0;
};

}  // namespace kinglet::train
