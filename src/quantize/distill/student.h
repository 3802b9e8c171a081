// A copy of a packed model whose layers learn during the backward pass, each matrix as soon as its gradient
// is known. So no whole gradient is ever held. The embedding and the head stay as they are.
#pragma once

#include <optional>

#include "quantize/distill/latent_matrix.h"
#include "quantize/distill/whitener.h"
#include "runtime/engine.h"
#include "train/compute/trainable.h"
#include "train/compute/weight_gradient.h"

namespace kinglet::quantize {

class Student final : public train::Trainable {
 public:
  // `floats` may be null: see LatentMatrix.
  Student(runtime::Engine& engine, const SourceWeights* floats, int capacity);

  const train::ComputeContext& compute() const { return compute_; }

  // Before each backward pass, with the head's input and its gradient.
  void begin_step(int step, const Rates& rates, int rows, train::Rows output, train::Rows gradient);
  bool adapts(graph::WeightId /*weight*/) const override { return true; }
  void backward(graph::WeightId weight, int rows, train::Rows input, train::Rows output_gradient,
                train::Rows input_gradient) override;

  // All that it changes in the model's file.
  std::span<std::byte> learnt() const { return {learnt_.as<std::byte>(), learnt_.bytes().size()}; }
  // That and all else that later steps depend on.
  std::vector<std::span<std::byte>> state();
  // The model's sections but for its description, with an earlier copy of learnt().
  void write(Bytes learnt, format::ContainerWriter& out) const;

 private:
  // Numbers that each multiply one channel.
  struct Gains {
    std::span<float> values;
    std::vector<float> mean_squares;
  };
  struct Learner {
    LatentMatrix matrix;
    Whitener slopes;
  };
  struct Input {
    Gains multiplier;
    Whitener values;
  };

  template <class T>
  T* own(const std::string& section) const {
    return reinterpret_cast<T*>(learnt().data() + offsets_.at(section));
  }
  void copy_sections();
  void learn_gains(Gains& gains, int rows, train::Rows values, train::Rows gradient) const;
  void take_input(graph::WeightId leader, int rows, train::Rows input);
  bool whiteners_learn() const;

  const runtime::Engine& engine_;
  std::map<std::string, std::size_t, std::less<>> offsets_;  // in learnt_, by section
  Pages learnt_;
  graph::Weights weights_;
  train::ComputeContext compute_;
  std::map<graph::WeightId, Learner> learners_;
  std::map<graph::WeightId, Input> inputs_;  // by leader
  Gains last_norm_;

  train::Gemm gemm_;
  train::RowArena tables_;
  train::WeightGradient product_;  // has the input that `taken_` leads
  train::Rows scratch_;
  train::Rows gradient_;
  graph::WeightId taken_ = graph::kNone;
  int step_ = 0;
  Rates rates_;
};

}  // namespace kinglet::quantize
