// Graph builder for pre-norm, decoder-only transformers. Tensors have Llama's names unless the model family
// overrides them.
#pragma once

#include <string>

#include "graph/graph.h"
#include "models/config.h"
#include "models/rope.h"

namespace kinglet::models {

class Decoder {
 public:
  struct Family {
    const char* epsilon_key = "rms_norm_eps";
    const char* tying_key = "tie_word_embeddings";
    const char* final_norm = "model.norm";
    float norm_offset = 0;  // is added to each norm's weights
    bool scales_embedding = false;
  };

  struct Attention {
    int rope = graph::kNone;  // from add_rope()
    int window = 0;
    float scale = 0;  // of the scores; 0: 1 / sqrt(head size)
    bool input_bias = false;
    bool output_bias = false;
    const char* norm = "input_layernorm";
    const char* query_norm = nullptr;  // QK-norm: these two apply to each head
    const char* key_norm = nullptr;
    const char* output = "o_proj";
    const char* output_norm = nullptr;
  };

  struct Mlp {
    graph::OpKind activation = graph::OpKind::kSilu;
    int width = 0;  // 0: intermediate_size
    bool bias = false;
    const char* norm = "post_attention_layernorm";
    const char* gate = "mlp.gate_proj";
    const char* up = "mlp.up_proj";
    const char* down = "mlp.down_proj";
    const char* output_norm = nullptr;
  };

  struct Convolution {
    int taps = 0;
    bool bias = false;
    const char* norm = nullptr;
  };

  explicit Decoder(const Config& config) : Decoder(config, {}) {}
  Decoder(const Config& config, const Family& family);

  int add_rope(const Rope& rope);
  graph::OpKind activation(const std::string& key) const;
  // The config's layer_types, which must all be `known`. Empty if it has none.
  std::vector<std::string> layer_types(std::initializer_list<std::string_view> known) const;
  // For families whose published models never use a sliding window.
  void refuse_sliding_window() const;
  int layer_count() const { return layers_; }

  // Starts the next layer, or returns false after the last.
  bool next_layer();
  int layer() const { return graph_.layer_count() - 1; }

  // Each adds its result to the residual stream.
  void attention(const Attention& options);
  void convolution(const Convolution& options);
  void gated_mlp(const Mlp& options);

  graph::Graph finish();

 private:
  graph::ValueId add(graph::Op op);
  graph::WeightId weight(graph::WeightSpec spec);
  graph::WeightId matrix(const std::string& name, int rows, int columns,
                         graph::WeightId leader = graph::kNone);
  graph::WeightId bias(const std::string& name, int size, bool has_bias);
  graph::ValueId norm(const std::string& name, graph::ValueId input, int size);
  graph::ValueId linear(const std::string& name, graph::ValueId input, int rows, bool has_bias);
  graph::ValueId apply(graph::OpKind kind, graph::ValueId first, graph::ValueId second = graph::kNone);
  graph::ValueId norm_and_rope(graph::ValueId heads, const char* head_norm, int rope);
  void add_residual(graph::ValueId result, const char* result_norm);

  Config config_;
  Family family_;
  int layers_;
  int hidden_;
  int vocabulary_;
  graph::AttentionShape shape_;
  graph::Graph graph_;
  graph::ValueId residual_;
  std::string prefix_;  // of this layer's tensors
};

}  // namespace kinglet::models
