// Gemma 4's dense text models. Beyond Gemma 3: full-attention layers have larger heads, the last layers share
// the KV caches of earlier ones, and each layer has an embedding of its own for every token.
// Its assistant, a drafter, is a small model of the same layers that all attend to the target's KV caches.
#include <cmath>

#include "base/error.h"
#include "graph/ops/add.h"
#include "graph/ops/concatenate.h"
#include "graph/ops/multiply.h"
#include "graph/ops/rms_norm.h"
#include "models/architectures.h"
#include "models/decoder.h"
#include "models/drafters.h"

namespace kinglet::models {
namespace {

constexpr const char* kGemma4Defaults = R"({
    "max_position_embeddings": 131072, "vocab_size": 262144, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "hidden_size_per_layer_input": 256, "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": true, "rope_parameters": {"sliding_attention": {},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})";

// By layer. The last one always has full attention.
std::vector<bool> sliding_layers(const Decoder& decoder) {
  const std::vector<std::string> types = decoder.layer_types({"sliding_attention", "full_attention"});
  std::vector<bool> is_sliding(decoder.layer_count());
  for (int layer = 0; layer + 1 < decoder.layer_count(); ++layer)
    is_sliding[layer] = types.empty() ? (layer + 1) % 6 != 0 : types[layer] == "sliding_attention";
  return is_sliding;
}

// Published configs have global_head_dim. transformers saves it again for each full-attention layer.
int global_head_size(const Config& config, const std::vector<bool>& is_sliding) {
  if (!config.has("per_layer_config")) return Decoder::head_size(config, "global_head_dim", 512);
  const Config layers = config.object("per_layer_config");
  const int usual = config.count("head_dim", INT_MAX);
  std::vector<int> sizes(is_sliding.size(), usual);
  for (const std::string& key : layers.keys()) {
    const Config own = layers.object(key);
    const std::size_t layer = std::strtoul(key.c_str(), nullptr, 10);
    if (layer >= sizes.size() || own.keys() != std::vector<std::string>{"head_dim"})
      layers.refuse(key, "only a layer's head_dim may be set there");
    sizes[layer] = Decoder::head_size(own, "head_dim", usual);
  }
  for (std::size_t layer = 0; layer < sizes.size(); ++layer) {
    if (sizes[layer] != (is_sliding[layer] ? usual : sizes.back()))
      config.refuse("per_layer_config", "all layers of one type must have one head_dim");
  }
  return sizes.back();
}

// All layers' inputs, `size` channels each: the mean of a table's row and a projection of the embedding.
graph::ValueId per_layer_inputs(Decoder& decoder, const Config& config, int size) {
  const int width = decoder.layer_count() * size;
  const int tokens = config.count("vocab_size_per_layer_input", kMaxVocabulary, 262144);
  const float half = std::sqrt(0.5F);
  const graph::ValueId projected = decoder.linear("model.per_layer_model_projection", 0, width);
  // The projection's factor, 1 / sqrt(hidden size), affects the norm only through its epsilon.
  const graph::ValueId normalized =
      decoder.add(graph::ops::kRmsNorm, {projected},
                  {.weight = decoder.add_weight(
                       {.name = "model.per_layer_projection_norm.weight", .columns = size, .scale = half}),
                   .constant = decoder.epsilon() * static_cast<float>(decoder.graph().hidden_size())});
  const graph::ValueId looked_up = decoder.add(
      graph::ops::kLookup, {},
      {.weight = decoder.add_matrix("model.embed_tokens_per_layer", tokens, width, graph::WeightRole::kTable),
       .constant = std::sqrt(static_cast<float>(size)) * half,
       .sizes = {config.count_or_zero("pad_token_id", tokens - 1)}});
  return decoder.add(graph::ops::kAdd, {normalized, looked_up});
}

void add_per_layer_input(Decoder& decoder, graph::ValueId inputs, int size) {
  const graph::ValueId gate =
      decoder.add(decoder.activation("hidden_activation"),
                  {decoder.linear(decoder.scoped("per_layer_input_gate"), decoder.residual(), size)});
  const graph::ValueId gated =
      decoder.add(graph::ops::kMultiply, {gate, decoder.slice(inputs, decoder.layer() * size, size)});
  const graph::ValueId projected =
      decoder.linear(decoder.scoped("per_layer_projection"), gated, decoder.graph().hidden_size());
  decoder.add_residual(decoder.norm("post_per_layer_input_norm", projected));
}

Config gemma4_config(const Config& given) {
  Config config = given.with_defaults(kGemma4Defaults);
  for (const char* key : {"enable_moe_block", "attention_k_eq_v"}) {
    if (config.flag(key, false)) config.refuse(key, "only the blocks of Gemma 4 E2B and E4B are supported");
  }
  if (config.equals("use_bidirectional_attention", R"("all")"))
    config.refuse("use_bidirectional_attention", "only a causal model generates text");
  return config;
}

// By layer.
std::vector<Decoder::Attention> gemma4_attention(Decoder& decoder, const Config& config) {
  const std::vector<bool> sliding = sliding_layers(decoder);
  const bool bias = config.flag("attention_bias", false);
  const Decoder::Attention local = {
      .rope = decoder.add_rope(rope_of_layer_type(config, "sliding_attention", 1e4)),
      .window = config.count("sliding_window", INT_MAX, 512),
      .scale = 1,
      .input_bias = bias,
      .output_bias = bias,
      .query_norm = "q_norm",
      .key_norm = "k_norm",
      .has_value_norm = true};
  Decoder::Attention global = local;
  global.window = 0;
  global.head_size = global_head_size(config, sliding);
  global.rope = decoder.add_rope(rope_of_layer_type(config, "full_attention", 1e6), global.head_size);
  std::vector<Decoder::Attention> layers(sliding.size());
  for (std::size_t layer = 0; layer < layers.size(); ++layer) layers[layer] = sliding[layer] ? local : global;
  return layers;
}

void add_gemma4_blocks(Decoder& decoder, const Config& config, const Decoder::Attention& attention,
                       int mlp_factor) {
  decoder.add_residual(decoder.norm("post_attention_layernorm",
                                    decoder.attention(decoder.norm("input_layernorm"), attention)));
  const graph::ValueId mlp =
      decoder.gated_mlp(decoder.norm("pre_feedforward_layernorm"),
                        {.activation = decoder.activation("hidden_activation"),
                         .width = mlp_factor * config.count("intermediate_size", kernels::kMaxColumns)});
  decoder.add_residual(decoder.norm("post_feedforward_layernorm", mlp));
}

// The target's last layer that writes a KV cache of one type. Each type has its own RoPE.
int last_kv_layer(const graph::Graph& target, int rope) {
  for (int layer = target.layer_count() - 1; layer >= 0; --layer) {
    if (target.rope_of(layer) == rope) return target.state_layer(layer);
  }
  fail(ErrorCode::kWrongModel, "the drafter has a type of layer that this model lacks");
}

}  // namespace

graph::Graph build_gemma4(const Config& given) {
  const Config config = gemma4_config(given);
  Decoder decoder(config);
  decoder.graph().embedding_scale = std::sqrt(static_cast<float>(decoder.graph().hidden_size()));
  decoder.graph().logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
  std::vector<Decoder::Attention> layers = gemma4_attention(decoder, config);
  const int first_shared =
      decoder.layer_count() - config.count_or_zero("num_kv_shared_layers", decoder.layer_count());
  const int input_size =
      config.count_or_zero("hidden_size_per_layer_input", kernels::kMaxColumns / decoder.layer_count());

  graph::ValueId inputs = graph::kNone;
  std::array latest = {graph::kNone, graph::kNone};  // by type: the last layer with a KV cache
  while (decoder.next_layer()) {
    if (decoder.layer() == 0 && input_size > 0) inputs = per_layer_inputs(decoder, config, input_size);
    const bool is_shared = decoder.layer() >= first_shared;
    Decoder::Attention& attention = layers[decoder.layer()];
    int& kv_layer = latest[attention.window > 0 ? 1 : 0];
    if (is_shared) {
      if (kv_layer == graph::kNone)
        config.refuse("num_kv_shared_layers", "a shared layer needs an earlier one of its type");
      attention.kv_layer = kv_layer;
      for (const char* name : {"k_proj", "v_proj", "k_norm"})
        decoder.graph().unused_modules.push_back(decoder.scoped("self_attn.") + name);
    } else {
      kv_layer = decoder.layer();
    }
    add_gemma4_blocks(decoder, config, attention,
                      is_shared && config.flag("use_double_wide_mlp", false) ? 2 : 1);
    if (input_size > 0) add_per_layer_input(decoder, inputs, input_size);
    decoder.scale_residual("layer_scalar");
  }
  return decoder.finish();
}

DrafterGraph build_gemma4_assistant(const Config& outer, const graph::Graph& target) {
  const Config config = gemma4_config(outer.object("text_config"));
  const int hidden = config.count("hidden_size", kernels::kMaxColumns);
  Decoder decoder(config, {}, target, outer.count("backbone_hidden_size", kernels::kMaxColumns, 1536));
  std::vector<Decoder::Attention> layers = gemma4_attention(decoder, config);
  if (decoder.graph().ropes != target.ropes)
    fail(ErrorCode::kWrongModel, "the drafter is for a model with other head sizes or RoPE settings");
  const graph::ValueId inputs =
      decoder.add(graph::ops::kConcatenate, {DrafterGraph::kEmbedding, DrafterGraph::kState});
  decoder.set_residual(decoder.linear("pre_projection", inputs, hidden));
  while (decoder.next_layer()) {
    Decoder::Attention& attention = layers[decoder.layer()];
    attention.target_layer = last_kv_layer(target, attention.rope);
    add_gemma4_blocks(decoder, config, attention, 1);
    decoder.scale_residual("layer_scalar");
    require_target_size("number of KV heads", decoder.graph().layers.back().attention.kv_heads,
                        target.layers[attention.target_layer].attention.kv_heads);
  }

  DrafterGraph drafter;
  drafter.head_input = decoder.final_norm();
  drafter.next_state = decoder.linear("post_projection", drafter.head_input, target.hidden_size());
  std::vector outputs = {drafter.head_input, drafter.next_state};
  if (outer.flag("use_ordered_embeddings", false)) {
    const int clusters = outer.count("num_centroids", kernels::kMaxColumns, 2048);
    if (target.vocabulary() % (clusters * kernels::kPanelRows) != 0)
      outer.refuse("num_centroids", "each cluster needs the same multiple of 16 tokens");
    drafter.top_clusters =
        outer.count("centroid_intermediate_top_k", std::min(clusters, kMaxTopClusters), 32);
    drafter.cluster_scores = decoder.linear("masked_embedding.centroids", drafter.head_input, clusters);
    outputs.push_back(drafter.cluster_scores);
  }
  drafter.head =
      decoder.add_matrix(outer.flag("tie_word_embeddings", true) ? "model.embed_tokens" : "lm_head",
                         target.vocabulary(), hidden);
  drafter.graph = decoder.finish(std::move(outputs));
  return drafter;
}

}  // namespace kinglet::models
