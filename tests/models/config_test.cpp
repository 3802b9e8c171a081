// Building a graph from config.json: transformers' defaults, RoPE settings, and unsupported fields.
#include "base/json_value.h"
#include "format/hub_file.h"
#include "models/architectures.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

graph::Graph graph_with(std::string_view changes, const std::string& model = "tiny") {
  Json config = format::read_object(data_path("models/" + model + "/config.json"));
  config.merge_patch(parse_json(changes, "the patch"));
  return models::build_graph(models::Config(config.dump(), "config.json"));
}

TEST(Config, RefusesByNameWhatWouldChangeTheResult) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model_type": "mamba"})", R"(model_type is "mamba")"},
      {R"({"architectures": ["LlamaForTokenClassification"]})", "LlamaForTokenClassification"},
      {R"({"hidden_act": "gelu"})", R"(hidden_act is "gelu")"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {R"({"sliding_window": 128})", "sliding_window is 128"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", R"(rope_scaling.type is "dynamic")"},
      {R"({"rope_parameters": {"rope_type": "longrope"}})", R"(rope_parameters.rope_type is "longrope")"},
      {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor is 0.5"},
      {R"({"partial_rotary_factor": 0.25})", "partial_rotary_factor is 0.25"},
      {R"({"rope_interleaved": true})", "rope_interleaved"},
      {R"({"head_dim": 7})", "head_dim is 7"},
      {R"({"head_dim": 514})", "up to 512"},
      {R"({"head_dim": null, "num_attention_heads": 128})", "num_attention_heads is 128"},
  };
  for (const auto& test : cases)
    EXPECT_TRUE(throws([&] { graph_with(test.first); }, ErrorCode::kUnsupported, test.second));
}

TEST(Config, RefusesGraniteWithExpertsOrUnusualMamba) {
  for (const char* changes : {R"({"mamba_n_groups": 2})", R"({"time_step_limit": [0.001, 0.1]})",
                              R"({"layer_types": null})", R"({"num_local_experts": 4})",
                              R"({"num_local_experts": null})", R"({"hidden_act": "gelu_pytorch_tanh"})"}) {
    EXPECT_TRUE(throws([&] { graph_with(changes, "granite_h"); }, ErrorCode::kUnsupported,
                       "config.json: " + parse_json(changes, "").begin().key()));
  }
}

TEST(Config, RefusesTheGemma4BlocksThatItLacks) {
  for (const char* changes :
       {R"({"enable_moe_block": true})", R"({"attention_k_eq_v": true})", R"({"num_kv_shared_layers": 5})",
        R"({"use_bidirectional_attention": "all"})", R"({"per_layer_config": {"3": {"head_dim": 8}}})",
        R"({"per_layer_config": {"1": {"sliding_window": 8}}})",
        R"({"per_layer_config": {"9": {"head_dim": 8}}})"}) {
    EXPECT_TRUE(throws([&] { graph_with(changes, "gemma4"); }, ErrorCode::kUnsupported,
                       "config.json: " + parse_json(changes, "").begin().key()));
  }
}

TEST(Config, EndsPhisTrainedContextWhereItsAttentionWouldChange) {
  EXPECT_EQ(graph_with("{}", "phi3").trained_context, 320);
  EXPECT_EQ(graph_with(R"({"sliding_window": 100})", "phi3").trained_context, 100);
  EXPECT_EQ(graph_with(R"({"sliding_window": 5000, "rope_parameters": null})", "phi3").trained_context, 1024);
}

TEST(Config, NamesAMalformedField) {
  for (const char* changes :
       {R"({"hidden_size": null})", R"({"hidden_size": "64"})", R"({"hidden_size": 6.5})",
        R"({"vocab_size": -1})", R"({"num_key_value_heads": 3})", R"({"rms_norm_eps": 0})",
        R"({"tie_word_embeddings": "true"})", R"({"rope_scaling": 2})", R"({"architectures": [1]})",
        R"({"model_type": null})"}) {
    EXPECT_TRUE(throws([&] { graph_with(changes); }, ErrorCode::kDamaged,
                       "config.json: " + parse_json(changes, "").begin().key()));
  }
  EXPECT_TRUE(
      throws([] { graph_with(R"({"num_hidden_layers": 1e12})"); }, ErrorCode::kTooLarge, "limit of 1,024"));
}

TEST(Config, HasTransformersDefaults) {
  const graph::Graph graph = graph_with(
      R"({"tie_word_embeddings": null, "num_key_value_heads": null, "head_dim": null, "rope_parameters": null, "architectures": null})");
  EXPECT_NE(graph.head(), graph.embedding());
  EXPECT_EQ(graph.layers[0].attention.kv_heads, 2);
  EXPECT_EQ(graph.layers[0].attention.head_size, 32);
  EXPECT_FLOAT_EQ(graph.ropes[0][8], 0.01F);
}

// The form that transformers 5 writes is covered by the tests against its logits.
TEST(Config, ReadsRopeAsTransformers4WroteIt) {
  EXPECT_EQ(
      graph_with(
          R"({"rope_parameters": null, "rope_theta": 500, "rope_scaling": {"rope_type": "llama3", "factor": 8,
                           "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}})",
          "ragged")
          .ropes,
      graph_with("{}", "ragged").ropes);
  EXPECT_FLOAT_EQ(graph_with(R"({"rope_scaling": {"type": "linear", "factor": 4}})").ropes[0][8], 0.0025F);
}

}  // namespace
}  // namespace kinglet::testing
