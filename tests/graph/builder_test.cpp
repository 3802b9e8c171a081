// The graph validator's refusals, and an op defined outside the library.
#include "graph/builder.h"

#include <numeric>

#include "graph/executor.h"
#include "graph/ops/add.h"
#include "graph/ops/multiply.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/silu.h"
#include "support/numbers.h"
#include "support/packed_matrix.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

using graph::Builder;
using graph::ValueId;
namespace ops = graph::ops;

constexpr int kWidth = 8;

ValueId add_attention(Builder& builder, ValueId input) {
  builder.graph().layers.back().attention = {.heads = 1, .kv_heads = 1, .head_size = kWidth, .scale = 1};
  const auto project = [&] {
    return builder.linear(std::to_string(builder.graph().ops.size()), input, kWidth);
  };
  return builder.add(ops::kAttention, {project(), project(), project()});
}

// Two layers, each attention and then `rest`, which is given attention's output.
graph::Graph two_layers(void (*rest)(Builder&, ValueId)) {
  Builder builder("embedding", 5, kWidth);
  for (int layer = 0; layer < 2; ++layer) {
    rest(builder, add_attention(builder, builder.begin_layer().input));
    builder.end_layer();
  }
  builder.add(ops::kRmsNorm, {builder.graph().layers.back().output},
              {.weight = builder.add_weight({.name = "norm", .columns = kWidth}), .constant = 1e-6F});
  return builder.finish(true, "");
}

TEST(Builder, RefusesAnInvalidGraphWithTheCause) {
  using Rest = void (*)(Builder&, ValueId);
  const std::pair<const char*, Rest> cases[] = {
      {"(add) has the wrong number of inputs", [](Builder& b, ValueId x) { b.add(ops::kAdd, {x}); }},
      {"does not exist yet", [](Builder& b, ValueId x) { b.add(ops::kSilu, {x + 1}); }},
      {"(add) has inputs or weights of the wrong shape",
       [](Builder& b, ValueId x) { b.add(ops::kAdd, {x, b.linear("wide", x, 9)}); }},
      {"(rms_norm) has inputs or weights", [](Builder& b, ValueId x) { b.add(ops::kRmsNorm, {x}); }},
      {"from before its layer's input", [](Builder& b, ValueId x) { b.add(ops::kAdd, {x, 0}); }},
      {"(attention) shares an input",
       [](Builder& b, ValueId x) { b.add(ops::kAdd, {x, b.graph().ops[x].inputs[0]}); }},
      {"(attention) has an output that nothing reads",
       [](Builder& b, ValueId /*x*/) { b.add(ops::kSilu, {b.graph().layers.back().input}); }},
      {"layer 0 must have exactly one op with state", [](Builder& b, ValueId x) { add_attention(b, x); }},
      {"layer 0 changes the width",
       [](Builder& b, ValueId x) {
         b.linear(std::to_string(x + 1), x, b.graph().layer_count() == 1 ? 9 : kWidth);
       }},
      {"two weights are called same.weight", [](Builder& b, ValueId x) { b.linear("same", x, kWidth); }},
  };
  for (const auto& test : cases)
    EXPECT_TRUE(throws([&] { two_layers(test.second); }, ErrorCode::kUnsupported, test.first));
}

constexpr graph::OpType kSquare = {
    .name = "square",
    .inputs = 1,
    .shape = graph::elementwise_shape,
    .forward_row =
        [](const graph::Pass& pass, const graph::Op& op, int row, int /*worker*/) {
          for (int i = 0; i < op.width; ++i)
            pass.output(op)[row][i] = pass.input(op, 0)[row][i] * pass.input(op, 0)[row][i];
        },
    .backward_row =
        [](const graph::Pass& pass, const graph::Op& op, int row, int /*input*/, float* out) {
          for (int i = 0; i < op.width; ++i)
            out[i] = 2 * pass.input(op, 0)[row][i] * pass.gradient(op.output)[row][i];
        },
};

// Compares backward with central differences of the sum of the last row's outputs, by the first row's input.
void expect_true_gradient(const graph::Graph& model) {
  std::vector<std::vector<float>> values;
  std::vector<std::unique_ptr<PackedMatrix>> matrices;
  graph::Weights weights;
  for (const graph::WeightSpec& spec : model.weights) {
    values.push_back(normal_floats(spec.size(), values.size(), 0.4F));
    matrices.push_back(std::make_unique<PackedMatrix>(values.back(), spec.columns, tensor::BitWidth::kF32,
                                                      tensor::InputProfile::uniform(spec.columns)));
    weights.push_back({values.back().data(), matrices.back()->view(), {}, {}, nullptr, {}});
  }
  Workers workers(1);
  graph::Executor executor(tensor::choose_path(""), model, workers, {2, true, graph::Mode::kTraining});
  std::vector<float> input = normal_floats(kWidth, 99);
  const graph::Row rows[] = {{.input = input.data()}, {.token = 3, .position = 1}};
  const std::vector<graph::Layer> stages = model.stages();
  const ValueId output = stages.back().output;
  const auto loss = [&] {
    executor.run_ops(weights, {.rows = rows}, 0, output + 1);
    return std::accumulate(executor.value(output)[1], executor.value(output)[1] + kWidth, 0.0F);
  };
  std::vector<float> expected;
  for (float& x : input) {
    constexpr float kStep = 0.004F;
    x += kStep;
    const float above = loss();
    x -= 2 * kStep;
    expected.push_back((above - loss()) / (2 * kStep));
    x += kStep;
  }
  loss();
  for (const int row : {0, 1}) std::fill_n(executor.gradient(output)[row], kWidth, static_cast<float>(row));
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage)
    executor.backward(weights, {.rows = rows}, *stage);
  EXPECT_LT(relative_error(std::span(executor.gradient(0)[0], kWidth), expected), 0.01);
}

TEST(Executor, TrainsThroughAnOpOfTheCallers) {
  expect_true_gradient(two_layers([](Builder& builder, ValueId x) { builder.add(kSquare, {x}); }));
}

TEST(Executor, TrainsThroughAValueThatCrossesLayers) {
  expect_true_gradient(two_layers([](Builder& builder, ValueId x) {
    constexpr ValueId kFirstAttention = 4;  // after the embedding and three projections
    builder.add(ops::kMultiply, {builder.add(ops::kSilu, {x}), kFirstAttention});
  }));
}

TEST(Executor, AccumulatesTheGradientOfAValueThatOneOpReadsTwice) {
  expect_true_gradient(two_layers([](Builder& builder, ValueId x) {
    builder.add(ops::kAdd, {builder.add(ops::kMultiply, {x, x}), builder.graph().layers.back().input});
  }));
}

}  // namespace
}  // namespace kinglet::testing
