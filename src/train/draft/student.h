// The draft's own layers over a whole lesson, in both directions. draft::Guesser is the same for one guess.
#pragma once

#include "draft/attention.h"
#include "train/draft/lesson.h"
#include "train/draft/parameters.h"

namespace kinglet::train {

// Values, and the loss's gradient for each.
struct Flow {
  Rows value;
  Rows slope;
};

class Student {
 public:
  // `capacity` is the most tokens in a lesson.
  Student(Algebra& algebra, const draft::Shape& shape, const Statistics& statistics, const Replies& replies,
          int capacity);

  void set_weights(Parameters& weights);
  // `dropout` is the share of the inputs' channels that are cleared, as `seed` picks them.
  void forward(const Lesson& lesson, float dropout, std::uint64_t seed);
  // The slopes of outputs() and slots() have been set, and those of slots() are added to.
  void backward(const Lesson& lesson, Parameters& gradient);

  const Flow& outputs() const { return outputs_; }  // by guess
  const Flow& slots() const { return slots_; }      // by token
  draft::Slots slots_for(const Lesson& lesson, const Lesson::Guess& guess) const;

 private:
  struct Linear {
    Flow in;
    Flow out;
    Packed forward{};
    Packed backward{};
  };

  // stream, plus what a branch makes of its norm, is the next stream.
  struct Branch {
    Flow stream;
    Flow normed;
    Flow wide;
    Flow mixed;
  };

  Flow make_flow(int width);
  void read_inputs(const Lesson& lesson, float dropout, std::uint64_t seed);
  void apply(int part, Span rows, const float* bias = nullptr);
  void pull_back(int part, Span rows);
  void normalise(const Flow& in, const Flow& out, Span rows);
  void normalise_back(const Flow& in, const Flow& out, Span rows, Rows beside);
  void forward_link(const Lesson& lesson, Span rows);
  void backward_link(const Lesson& lesson, Span rows);
  void attend_back(const Lesson& lesson, const Branch& branch, int guess, int worker) const;
  Flow state_of(const Lesson& lesson, const Lesson::Guess& guess) const;
  template <class Body>
  void for_each(Span rows, const Body& body) const;

  Algebra& algebra_;
  draft::Shape shape_;
  const Statistics& statistics_;
  const Replies& replies_;
  int capacity_;
  Tables tables_;
  Flow taps_;
  Flow memory_;
  Flow recalled_;  // its norm
  Flow slots_;
  Flow token_;
  // Attention and then the MLP, for each block. The last has no more than a norm.
  std::vector<Branch> branches_;
  Flow outputs_;
  Rows scratch_;                 // two for each worker
  std::vector<Linear> linears_;  // by draft::Part
  std::vector<float> bias_;
};

}  // namespace kinglet::train
