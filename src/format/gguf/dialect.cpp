#include "format/gguf/dialect.h"

#include <fmt/core.h>

namespace kinglet::format::gguf {
namespace {

constexpr Dialect kDialects[] = {{"llama", "llama", true},
                                 {"qwen2", "qwen2"},
                                 {"qwen3", "qwen3"},
                                 {"qwen35", "qwen3_5_text", false, true},
                                 {"smollm3", "smollm3", true},
                                 {"gemma3", "gemma3_text", false, true},
                                 {"gemma4", "gemma4_text"},
                                 {"granite", "granitemoehybrid", true},
                                 {"granitehybrid", "granitemoehybrid", true},
                                 {"lfm2", "lfm2"},
                                 {"lfm2moe", "lfm2_moe"},
                                 {"lfm3", "lfm3"},
                                 {"mistral3", "ministral3", true},
                                 {"phi3", "phi3"}};

struct NameMapping {
  std::string_view gguf_stem;
  std::string_view hf_stem;
  std::string_view architectures{};  // the start of their names
};

// The first match wins.
constexpr NameMapping kNames[] = {
    {"ffn_norm", "pre_feedforward_layernorm", "gemma"},
    {"post_attention_norm", "post_attention_layernorm", "gemma"},
    {"post_ffw_norm", "post_feedforward_layernorm", "gemma"},
    {"per_layer_token_embd", "model.embed_tokens_per_layer", "gemma4"},
    {"per_layer_model_proj", "model.per_layer_model_projection", "gemma4"},
    {"per_layer_proj_norm", "model.per_layer_projection_norm", "gemma4"},
    {"inp_gate", "per_layer_input_gate", "gemma4"},
    {"proj", "per_layer_projection", "gemma4"},
    {"post_norm", "post_per_layer_input_norm", "gemma4"},
    {"layer_output_scale.weight", "layer_scalar", "gemma4"},
    {"ffn_gate_inp", "feed_forward.gate", "lfm2moe"},
    {"exp_probs_b.bias", "feed_forward.expert_bias", "lfm2moe"},
    {"ffn_gate_exps", "feed_forward.experts.*.w1", "lfm2moe"},
    {"ffn_up_exps", "feed_forward.experts.*.w3", "lfm2moe"},
    {"ffn_down_exps", "feed_forward.experts.*.w2", "lfm2moe"},
    {"token_embd_norm", "model.embedding_norm", "lfm"},
    {"output_norm", "model.embedding_norm", "lfm"},
    {"attn_norm", "operator_norm", "lfm"},
    {"post_attention_norm", "post_operator_norm", "lfm3"},
    {"post_ffw_norm", "post_ffn_norm", "lfm3"},
    {"attn_gate", "self_attn.g_proj", "lfm3"},
    {"attn_q_norm", "self_attn.q_layernorm", "lfm2"},
    {"attn_k_norm", "self_attn.k_layernorm", "lfm2"},
    {"attn_output", "self_attn.out_proj", "lfm2"},
    {"shortconv.conv", "conv.conv", "lfm"},
    {"shortconv.in_proj", "conv.in_proj", "lfm"},
    {"shortconv.out_proj", "conv.out_proj", "lfm"},
    {"ffn_norm", "ffn_norm", "lfm"},
    {"ffn_gate", "feed_forward.w1", "lfm"},
    {"ffn_up", "feed_forward.w3", "lfm"},
    {"ffn_down", "feed_forward.w2", "lfm"},
    {"attn_qkv", "self_attn.qkv_proj", "phi3"},
    {"ffn_up", "mlp.gate_up_proj", "phi3"},
    {"ffn_down", "shared_mlp.output_linear", "granite"},
    {"ssm_in", "mamba.in_proj", "granite"},
    {"ssm_conv1d", "mamba.conv1d", "granite"},
    {"ssm_dt.bias", "mamba.dt_bias", "granite"},
    {"ssm_a", "mamba.A_log", "granite"},
    {"ssm_d", "mamba.D", "granite"},
    {"ssm_norm", "mamba.norm", "granite"},
    {"ssm_out", "mamba.out_proj", "granite"},
    {"post_attention_norm", "post_attention_layernorm", "qwen35"},
    {"attn_qkv", "linear_attn.in_proj_qkv", "qwen35"},
    {"attn_gate", "linear_attn.in_proj_z", "qwen35"},
    {"ssm_beta", "linear_attn.in_proj_b", "qwen35"},
    {"ssm_alpha", "linear_attn.in_proj_a", "qwen35"},
    {"ssm_conv1d", "linear_attn.conv1d", "qwen35"},
    {"ssm_dt.bias", "linear_attn.dt_bias", "qwen35"},
    {"ssm_a", "linear_attn.A_log", "qwen35"},
    {"ssm_norm", "linear_attn.norm", "qwen35"},
    {"ssm_out", "linear_attn.out_proj", "qwen35"},
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
};

}  // namespace

const Dialect& Dialect::of(const File& file) {
  const std::string architecture = file.text("general.architecture");
  std::string known;
  for (const Dialect& dialect : kDialects) {
    if (dialect.architecture == architecture) return dialect;
    known.append(" ").append(dialect.architecture);
  }
  file.fail_unsupported("general.architecture", "the supported architectures are:" + known);
}

// A name is an optional "blk.N.", a stem, and usually ".weight" or ".bias".
std::string Dialect::hf_name(const std::string& name) const {
  constexpr std::string_view kLayer = "blk.";
  const std::size_t start = name.starts_with(kLayer) ? name.find('.', kLayer.size()) + 1 : 0;
  const std::string layer =
      start > 0 ? "model.layers." + name.substr(kLayer.size(), start - kLayer.size()) : "";
  for (const NameMapping& entry : kNames) {
    if (!architecture.starts_with(entry.architectures) ||
        name.compare(start, entry.gguf_stem.size(), entry.gguf_stem) != 0)
      continue;
    const std::string suffix = name.substr(start + entry.gguf_stem.size());
    if (suffix.empty() || suffix == ".weight" || suffix == ".bias")
      return fmt::format("{}{}{}", layer, entry.hf_stem, suffix);
  }
  return name;
}

std::uint64_t Dialect::gguf_row(std::string_view name, std::uint64_t row, std::uint64_t head_size) const {
  if (!permutes_qk || (name.find(".q_proj.") == name.npos && name.find(".k_proj.") == name.npos)) return row;
  const std::uint64_t channel = row % head_size;
  return row - channel + 2 * (channel % (head_size / 2)) + channel / (head_size / 2);
}

}  // namespace kinglet::format::gguf
