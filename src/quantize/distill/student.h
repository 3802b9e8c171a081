// A trainable copy of a packed model. Each matrix is updated during the backward pass, as soon as its
// gradient is known, so the full gradient is never held. The embedding and the head are frozen.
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
  // `source` may be null: see LatentMatrix.
  Student(runtime::Engine& engine, const SourceWeights* source, int capacity);

  const train::ComputeContext& compute() const { return compute_; }

  // Call it before each backward pass, with the head's input and its gradient.
  void begin_step(int step, const LearningRates& rates, int rows, train::Rows output, train::Rows gradient);
  bool adapts(graph::WeightId /*weight*/) const override { return true; }
  void backward(graph::WeightId weight, int rows, train::Rows input, train::Rows output_gradient,
                train::Rows input_gradient) override;

  // The trained sections of the model file, in one buffer.
  std::span<std::byte> trained() const { return {trained_.as<std::byte>(), trained_.bytes().size()}; }
  // Those sections and the optimizer's state: all that a checkpoint needs.
  std::vector<std::span<std::byte>> state();
  // Writes every section except the description, taking the trained ones from a copy of trained().
  void write(Bytes trained, format::ContainerWriter& out) const;

 private:
  // Per-channel scales: a smoothing multiplier, or the final norm's weights.
  struct Gains {
    std::span<float> values;
    std::vector<float> mean_squares;
  };
  struct TrainedMatrix {
    LatentMatrix matrix;
    Whitener grad_whitener;
  };
  struct Input {
    Gains multiplier;
    Whitener whitener;
  };

  template <class T>
  T* section_data(const std::string& section) const {
    return reinterpret_cast<T*>(trained().data() + offsets_.at(section));
  }
  void copy_sections();
  void update_gains(Gains& gains, int rows, train::Rows values, train::Rows gradient) const;
  void load_input(graph::WeightId leader, int rows, train::Rows input);
  bool should_update_whiteners() const;

  const runtime::Engine& engine_;
  std::map<std::string, std::size_t, std::less<>> offsets_;  // in trained_, by section
  Pages trained_;
  graph::Weights weights_;
  train::ComputeContext compute_;
  std::map<graph::WeightId, TrainedMatrix> matrices_;
  std::map<graph::WeightId, Input> inputs_;  // by leader
  Gains last_norm_;

  train::Gemm gemm_;
  train::RowArena arena_;
  train::WeightGradient weight_grad_;  // holds the input of `loaded_leader_`
  train::Rows scratch_;
  train::Rows gradient_;
  graph::WeightId loaded_leader_ = graph::kNone;
  int step_ = 0;
  LearningRates rates_;
};

}  // namespace kinglet::quantize
