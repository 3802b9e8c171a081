// Rebuilds config.json from GGUF metadata.
#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "format/gguf/model.h"
#include "format/hub_file.h"

namespace kinglet::format::gguf {
namespace {

constexpr std::uint64_t kMaxDivisors = 1024;

class ConfigWriter {
 public:
  explicit ConfigWriter(const File& file) : file_(file), dialect_(Dialect::of(file)) {}

  std::string write() {
    const auto embedding = file_.tensors().find("token_embd.weight");
    if (embedding == file_.tensors().end())
      fail(ErrorCode::kDamaged, "{} lacks the tensor token_embd.weight, so it is not a whole model",
           file_.name());
    if (arch_value("expert_count") > 0 && !is("lfm2moe"))
      file_.fail_unsupported(arch_key("expert_count"), "the only supported mixture of experts is LFM2's");
    config_ = {{"model_type", dialect_.model_type},
               {"vocab_size", embedding->second.shape[0]},
               {"tie_word_embeddings", !has("output.weight")},
               {"attention_bias", has_any(".attn_q.bias")},
               {"mlp_bias", has("blk.0.ffn_up.bias")}};
    copy("block_count", "num_hidden_layers");
    copy("context_length", "max_position_embeddings");
    copy("embedding_length", "hidden_size");
    copy("feed_forward_length", "intermediate_size");
    copy("attention.head_count", "num_attention_heads");
    copy("attention.head_count_kv", "num_key_value_heads");
    copy("attention.key_length", "head_dim");
    copy("attention.layer_norm_rms_epsilon", is("lfm") ? "norm_eps" : "rms_norm_eps");
    copy("attention.sliding_window", "sliding_window");
    write_rope();
    if (is("gemma3")) write_gemma3();
    if (is("gemma4")) write_gemma4();
    if (is("granite")) write_granite();
    if (is("lfm")) write_lfm();
    if (is("lfm2moe")) write_lfm2_moe();
    if (is("lfm3")) write_lfm3();
    if (is("mistral3")) write_ministral3();
    if (is("phi3")) write_phi3();
    if (is("qwen35")) write_qwen3_5();
    return config_.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  std::string arch_key(const char* key) const { return fmt::format("{}.{}", dialect_.architecture, key); }
  const Json& arch_value(const char* key) const { return file_[arch_key(key)]; }
  bool has(const char* tensor) const { return file_.tensors().contains(tensor); }
  bool has_any(std::string_view suffix) const {
    return std::ranges::any_of(file_.tensors(),
                               [&](const auto& entry) { return entry.first.ends_with(suffix); });
  }
  bool is(std::string_view family) const { return dialect_.architecture.starts_with(family); }
  void copy(const char* key, const char* field) { config_[field] = arch_value(key); }

  double number(const char* key) const {
    if (!arch_value(key).is_number()) fail_field(file_.name(), arch_key(key), "a number", arch_value(key));
    return arch_value(key).get<double>();
  }

  double head_size() const {
    if (!arch_value("attention.key_length").is_null()) return number("attention.key_length");
    return number("embedding_length") / number("attention.head_count");
  }

  void write_rope() {
    copy("rope.freq_base", "rope_theta");
    // The quarter keeps the count from being rounded down when it is multiplied out again.
    if (const char* key = "rope.dimension_count"; !arch_value(key).is_null())
      config_["partial_rotary_factor"] = number(key) == head_size() ? 1 : (number(key) + 0.25) / head_size();
    const std::string scaling = file_.text(arch_key("rope.scaling.type"));
    const Json& factor =
        arch_value(arch_value("rope.scaling.factor").is_null() ? "rope.scale_linear" : "rope.scaling.factor");
    if (scaling.empty() ? factor > 0 : scaling != "none")
      config_["rope_scaling"] = {{"rope_type", scaling.empty() ? "linear" : scaling}, {"factor", factor}};
    if (scaling == "yarn") {
      for (const auto& [key, field] :
           {std::pair("rope.scaling.original_context_length", "original_max_position_embeddings"),
            {"rope.scaling.yarn_beta_fast", "beta_fast"},
            {"rope.scaling.yarn_beta_slow", "beta_slow"},
            {"rope.scaling.yarn_attn_factor", "attention_factor"}})
        config_["rope_scaling"][field] = arch_value(key);
    }
    if (!has("rope_freqs.weight")) return;
    if (config_.contains("rope_scaling"))
      file_.fail_unsupported(arch_key("rope.scaling.type"), "its frequencies are scaled already");
    config_["rope_scaling"] = {{"rope_type", "divided"}, {"divisors", divisors_in("rope_freqs.weight")}};
  }

  std::vector<float> divisors_in(const char* tensor) const {
    std::vector<float> divisors(std::min(file_.tensors().at(tensor).elements, kMaxDivisors));
    file_.read(tensor, 0, divisors);
    return divisors;
  }

  // Hybrid models list the KV head count for each layer, with 0 for a layer of the `other` type.
  void write_layer_types(const char* other) {
    const Json& heads = arch_value("attention.head_count_kv");
    if (!heads.is_array()) return;
    for (const Json& count : heads) {
      config_["layer_types"].push_back(count == 0 ? other : "full_attention");
      if (count != 0) config_["num_key_value_heads"] = count;
    }
  }

  // GGUF omits the attention scale, which differs from the usual only in the 27B model, the one with 62
  // layers.
  void write_gemma3() {
    config_["query_pre_attn_scalar"] = arch_value("block_count") == 62
                                           ? number("embedding_length") / number("attention.head_count")
                                           : head_size();
    copy("rope.freq_base_swa", "rope_local_base_freq");
    copy("attention.sliding_window_pattern", "sliding_window_pattern");
    copy("final_logit_softcapping", "final_logit_softcapping");
    if (arch_value("attention.sliding_window") < 1) config_["sliding_window_pattern"] = 1;
  }

  // The usual keys describe the full-attention layers.
  void write_gemma4() {
    write_sliding_layers();
    copy("attention.key_length", "global_head_dim");
    copy("attention.key_length_swa", "head_dim");
    copy("attention.shared_kv_layers", "num_kv_shared_layers");
    copy("embedding_length_per_layer_input", "hidden_size_per_layer_input");
    copy("final_logit_softcapping", "final_logit_softcapping");
    config_["pad_token_id"] = file_["tokenizer.ggml.padding_token_id"];
    if (const char* table = "per_layer_token_embd.weight"; has(table))
      config_["vocab_size_per_layer_input"] = file_.tensors().at(table).shape[0];
    if (const Json& widths = arch_value("feed_forward_length"); widths.is_array() && !widths.empty()) {
      config_["intermediate_size"] = widths.front();
      config_["use_double_wide_mlp"] = widths.back() != widths.front();
    }
  }

  void write_granite() {
    constexpr double kMaxLayers = 4096;  // bounds the list; the model's own limit is lower
    write_layer_types("mamba");
    if (!config_.contains("layer_types"))
      config_["layer_types"] = Json::array_t(
          static_cast<std::size_t>(std::clamp(number("block_count"), 0.0, kMaxLayers)), "attention");
    config_["num_local_experts"] = 0;
    config_["position_embedding_type"] = arch_value("rope.scaling.finetuned") == false ? "nope" : "rope";
    config_["mamba_conv_bias"] = has_any(".ssm_conv1d.bias");
    config_["mamba_proj_bias"] = has_any(".ssm_in.bias");
    if (has("blk.0.ffn_up.weight"))
      config_["shared_intermediate_size"] = file_.tensors().at("blk.0.ffn_up.weight").shape[0];
    if (has_any(".ssm_a")) config_["mamba_expand"] = number("ssm.inner_size") / number("embedding_length");
    copy("attention.scale", "attention_multiplier");
    copy("embedding_scale", "embedding_multiplier");
    copy("residual_scale", "residual_multiplier");
    copy("logit_scale", "logits_scaling");
    copy("ssm.conv_kernel", "mamba_d_conv");
    copy("ssm.state_size", "mamba_d_state");
    copy("ssm.group_count", "mamba_n_groups");
    copy("ssm.time_step_rank", "mamba_n_heads");
  }

  void write_lfm() {
    config_["block_auto_adjust_ff_dim"] = false;
    config_["conv_bias"] = has("blk.0.shortconv.conv.bias");
    copy("shortconv.l_cache", "conv_L_cache");
    write_layer_types("conv");
  }

  void write_lfm2_moe() {
    config_["use_expert_bias"] = has_any(".exp_probs_b.bias");
    copy("expert_count", "num_experts");
    copy("expert_used_count", "num_experts_per_tok");
    copy("expert_feed_forward_length", "moe_intermediate_size");
    copy("leading_dense_block_count", "num_dense_layers");
    copy("expert_weights_scale", "routed_scaling_factor");
    copy("expert_weights_norm", "norm_topk_prob");
  }

  void write_lfm3() {
    config_["use_sandwich_norm"] = has_any(".post_ffw_norm.weight");
    config_["use_attention_gate"] = has_any(".attn_gate.weight");
    write_sliding_layers();
  }

  // Their places in layer_types, and both kinds of layer's RoPE.
  void write_sliding_layers() {
    Json global = config_["rope_scaling"];
    global["rope_theta"] = arch_value("rope.freq_base");
    config_["rope_parameters"] = {{"full_attention", global},
                                  {"sliding_attention", {{"rope_theta", arch_value("rope.freq_base_swa")}}}};
    const Json& is_sliding = arch_value("attention.sliding_window_pattern");
    Json& types = config_["layer_types"];
    for (std::size_t layer = 0; is_sliding.is_array() && layer < is_sliding.size(); ++layer) {
      if (types[layer].is_null()) types[layer] = "full_attention";
      if (is_sliding[layer] == true) types[layer] = "sliding_attention";
    }
  }

  // Mistral Small has this architecture too, without YaRN or the query scale.
  void write_ministral3() {
    Json& rope = config_["rope_scaling"];
    const Json& beta = arch_value("attention.temperature_scale");
    rope["llama_4_scaling_beta"] = beta.is_null() ? Json(0) : beta;
    rope["mscale"] = 1;
    rope["mscale_all_dim"] = arch_value("rope.scaling.yarn_log_multiplier");
    if (Json& original = rope["original_max_position_embeddings"]; original.is_null())
      original = arch_value("context_length");
  }

  void write_phi3() {
    if (config_["sliding_window"] == 0) config_.erase("sliding_window");
    copy("rope.scaling.original_context_length", "original_max_position_embeddings");
    if (!has("rope_factors_short.weight")) return;
    config_["rope_scaling"] = {{"short_factor", divisors_in("rope_factors_short.weight")},
                               {"attention_factor", arch_value("rope.scaling.attn_factor")}};
    if (has("rope_factors_long.weight"))
      config_["rope_scaling"]["long_factor"] = divisors_in("rope_factors_long.weight");
  }

  void write_qwen3_5() {
    if (!arch_value("nextn_predict_layers").is_null())
      config_["num_hidden_layers"] = number("block_count") - number("nextn_predict_layers");
    config_["linear_value_head_dim"] = number("ssm.inner_size") / number("ssm.time_step_rank");
    copy("full_attention_interval", "full_attention_interval");
    copy("ssm.conv_kernel", "linear_conv_kernel_dim");
    copy("ssm.state_size", "linear_key_head_dim");
    copy("ssm.group_count", "linear_num_key_heads");
    copy("ssm.time_step_rank", "linear_num_value_heads");
  }

  const File& file_;
  const Dialect& dialect_;
  Json config_;
};

}  // namespace

std::string config_of(const File& file) { return ConfigWriter(file).write(); }

}  // namespace kinglet::format::gguf
