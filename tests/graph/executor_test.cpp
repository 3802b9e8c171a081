// The planner and the executor on a small random Llama graph: fusion, layer ranges, outputs and adapters.
#include "graph/executor.h"

#include <deque>
#include <numeric>

#include "cache/kv/float_layer.h"
#include "models/architectures.h"
#include "support/numbers.h"
#include "support/packed_matrix.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

using graph::OutputKind;
using graph::Row;
using graph::WeightId;
using tensor::BitWidth;
using Floats = std::vector<float>;

constexpr int kHidden = 40;
constexpr int kVocabulary = 50;
constexpr int kLayers = 3;
constexpr int kTokens = 11;

graph::Graph small_graph() {
  return models::build_graph(models::Config(
      fmt::format(
          R"({{"model_type": "llama", "hidden_size": {}, "vocab_size": {}, "num_hidden_layers": {}, "intermediate_size": 70,
                      "num_attention_heads": 4, "num_key_value_heads": 2, "attention_bias": true}})",
          kHidden, kVocabulary, kLayers),
      "config"));
}

// A model with random weights, and an executor for it.
class Rig {
 public:
  explicit Rig(BitWidth bits, graph::Mode mode = graph::Mode::kInference)
      : graph(small_graph()),
        weights(graph.weights.size()),
        bits_(bits),
        workers_(2),
        executor_(path_, graph, workers_,
                  {.capacity = 2 * kTokens, .floats = bits == BitWidth::kF32, .mode = mode}) {
    for (const graph::WeightSpec& spec : graph.weights)
      values.push_back(normal_floats(spec.size(), values.size(), spec.is_matrix() ? 0.2F : 1));
    pack();
  }

  void pack() {
    for (std::size_t id = 0; id < weights.size(); ++id) {
      if (graph.weights[id].is_matrix()) weights[id].matrix = matrix(values[id], graph.weights[id].columns);
      weights[id].vector = values[id].data();
    }
  }

  tensor::Matrix matrix(std::span<const float> rows, int columns) {
    return matrices_.emplace_back(rows, columns, bits_, tensor::InputProfile::uniform(columns)).view();
  }

  // A new session's rows, which write to `out`.
  std::vector<Row> rows(OutputKind kind, Floats& out, int width) {
    graph::LayerStates& states = states_.emplace_back();
    for (const graph::Layer& layer : graph.layers)
      states.push_back(std::make_unique<cache::FloatKvLayer>(path_, layer.attention, kTokens));
    out.assign(kTokens * width, 0);
    std::vector<Row> result(kTokens);
    for (int i = 0; i < kTokens; ++i)
      result[i] = {.token = i * 7 % kVocabulary,
                   .position = i,
                   .states = &states,
                   .output_kind = kind,
                   .output = &out[i * width]};
    return result;
  }

  bool run(const std::vector<Row>& batch, int first = 0, int end = kLayers, FunctionRef<bool()> stop = {}) {
    return executor_.run(weights,
                         {.rows = batch, .first_layer = first, .end_layer = end, .threads = 2, .stop = stop});
  }

  Floats all(OutputKind kind, int layer = 0) {
    Floats out;
    std::vector<Row> batch = rows(kind, out, kind == OutputKind::kLogits ? graph.vocabulary() : kHidden);
    for (Row& row : batch) row.layer = layer;
    run(batch);
    return out;
  }

  graph::Graph graph;
  std::vector<Floats> values;
  graph::Weights weights;

 private:
  const kernels::Kernels& path_ = tensor::choose_path("");
  BitWidth bits_;
  std::deque<PackedMatrix> matrices_;
  std::deque<graph::LayerStates> states_;
  Workers workers_;
  graph::Executor executor_;
};

Floats slice(const Floats& rows, int row, int width) {
  return {rows.begin() + row * width, rows.begin() + (row + 1) * width};
}

TEST(Plan, HasFiveStepsALayerAndReusesMemory) {
  const graph::Plan plan = graph::make_plan(small_graph(), graph::Mode::kInference);
  EXPECT_THAT(plan.layer_starts, ::testing::ElementsAre(1, 6, 11, 16));
  EXPECT_LE(plan.floats_per_row, 5 * tensor::stride_for(kHidden));
}

TEST(Executor, FusingChangesNoBit) {
  for (const BitWidth bits : {BitWidth::kF32, BitWidth::k4})
    EXPECT_EQ(Rig(bits).all(OutputKind::kLogits),
              Rig(bits, graph::Mode::kCalibration).all(OutputKind::kLogits));
}

TEST(Executor, ResumesFromAHiddenState) {
  Rig rig(BitWidth::k4);
  Floats hidden;
  std::vector<Row> rows = rig.rows(OutputKind::kHidden, hidden, kHidden);
  rig.run(rows, 0, 1);
  EXPECT_EQ(hidden, rig.all(OutputKind::kHidden, 0));
  Floats logits(kTokens * kVocabulary);
  for (Row& row : rows) {
    row.input = std::exchange(row.output, &logits[row.position * kVocabulary]);
    row.output_kind = OutputKind::kLogits;
  }
  rig.run(rows, 1, kLayers);
  EXPECT_EQ(logits, rig.all(OutputKind::kLogits));
}

TEST(Executor, EachRowGetsItsOutputKind) {
  Rig rig(BitWidth::k4);
  Floats out;
  std::vector<Row> rows = rig.rows(OutputKind::kNothing, out, kVocabulary);
  for (Row& row : rows)
    std::tie(row.output_kind, row.layer) =
        std::pair(static_cast<OutputKind>(row.position % 4), row.position % kLayers);
  rig.run(rows);
  for (const Row& row : rows) {
    const int width = row.output_kind == OutputKind::kLogits ? kVocabulary : kHidden;
    Floats expected = slice(rig.all(row.output_kind, row.layer), row.position, width);
    expected.resize(kVocabulary);
    EXPECT_EQ(slice(out, row.position, kVocabulary), expected) << row.position;
  }
}

TEST(Executor, AStoppedPassWritesNoLogits) {
  Rig rig(BitWidth::k4);
  Floats out;
  int steps = 0;
  EXPECT_FALSE(
      rig.run(rig.rows(OutputKind::kLogits, out, kVocabulary), 0, kLayers, [&] { return ++steps == 7; }));
  EXPECT_EQ(steps, 7);
  EXPECT_THAT(out, ::testing::Each(0.0F));
}

// Adds the outer product of two vectors to every matrix.
class RankOne final : public graph::Adapter {
 public:
  explicit RankOne(const graph::Graph& graph) : graph_(graph) {}

  bool adapts(WeightId weight) const override { return weight != graph_.embedding(); }
  void project_down(WeightId weight, const float* input, float* reduced) const override {
    *reduced = std::inner_product(input, input + graph_.weights[weight].columns, &factors_[weight], 0.0F);
  }
  void add_up_projection(WeightId /*weight*/, const float* reduced, int first, int count,
                         float* out) const override {
    for (int i = 0; i < count; ++i) out[i] += *reduced * factors_[first + i];
  }

  Work work_for(WeightId /*weight*/) const override { return {}; }

  void merge_into(Rig& rig) const {
    for (WeightId weight = 0; weight < std::ssize(rig.values); ++weight) {
      const graph::WeightSpec& spec = graph_.weights[weight];
      for (int i = 0; adapts(weight) && i < spec.rows * spec.columns; ++i) {
        rig.values[weight][i] += factors_[i / spec.columns] * factors_[weight + i % spec.columns];
      }
    }
    rig.pack();
  }

 private:
  const graph::Graph& graph_;
  Floats factors_ = normal_floats(200, 99, 0.3F);
};

TEST(Executor, AnAdapterActsAsIfMergedOnItsOwnRows) {
  Rig rig(BitWidth::kF32);
  const RankOne adapter(rig.graph);
  Floats plain;
  Floats adapted;
  std::vector<Row> rows = rig.rows(OutputKind::kLogits, plain, kVocabulary);
  for (Row row : rig.rows(OutputKind::kLogits, adapted, kVocabulary)) {
    row.adapter = &adapter;
    rows.push_back(row);
  }
  rig.run(rows);
  EXPECT_EQ(plain, rig.all(OutputKind::kLogits));
  adapter.merge_into(rig);
  EXPECT_LT(relative_error(adapted, rig.all(OutputKind::kLogits)), 1e-4);
  EXPECT_GT(relative_error(adapted, plain), 0.1);
}

TEST(Executor, ExtraRowsActAsPartOfTheEmbeddingAndTheHead) {
  for (const BitWidth bits : {BitWidth::kF32, BitWidth::k6}) {
    Rig rig(bits);
    const Floats expected = rig.all(OutputKind::kLogits);
    const Floats zeros(rig.graph.vocabulary());
    for (const WeightId weight : {rig.graph.embedding(), rig.graph.head()}) {
      const std::span<const float> rows = rig.values[weight];
      rig.weights[weight].matrix = rig.matrix(rows.first(21 * kHidden), kHidden);
      rig.weights[weight].extra_inputs = rig.weights[weight].extra_outputs =
          rig.matrix(rows.subspan(21 * kHidden), kHidden);
      rig.weights[weight].extra_biases = zeros.data();
    }
    EXPECT_EQ(rig.all(OutputKind::kLogits), expected);
  }
}

}  // namespace
}  // namespace kinglet::testing
