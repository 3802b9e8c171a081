// How far the draft's guesses are from the target's own choices: the shared head, the pointer, and the loss.
#pragma once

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
  struct Weights {
    float temperature = 0.7F;  // replies are sampled at less than 1
    float alone = 0.3F;        // of the loss without the pointer
    float state = 8;           // of the squared error in the head's input
  };

  Objective(Algebra& algebra, const draft::Shape& shape, const Statistics& statistics, const Replies& replies,
            int capacity, const Weights& weights);

  void read_head();  // again, if the statistics have changed
  // After Student::forward(). If it `learns`, it sets the slopes that Student::backward() needs.
  Marks measure(const Lesson& lesson, const Student& student, bool learns);
  // The sum that those slopes are the gradient of, in the last call.
  double total_loss() const { return total_loss_; }
  Token guessed(int guess) const { return marks_[guess].token; }

 private:
  struct Mark {
    double nats = 0;
    double loss = 0;
    Token token = 0;
    bool is_right = false;
  };

  void read_head_rows(int first);
  void choose_tokens(const Lesson& lesson);
  Mark judge(const Lesson& lesson, const Student& student, int guess, int row, int worker) const;
  void add_state_error(const Student& student, int guess, int row);
  void spread_pointer_slopes(const Lesson& lesson, const Student& student) const;

  Algebra& algebra_;
  draft::Shape shape_;
  const Statistics& statistics_;
  const Replies& replies_;
  Weights weights_;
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
  Rows pointer_slopes_;  // [guess][slot]
  Rows scratch_;
  std::vector<Mark> marks_;  // by guess
  double total_loss_ = 0;
};

}  // namespace kinglet::train
