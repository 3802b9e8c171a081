#include "format/gguf/dialect.h"

#include <algorithm>

namespace kinglet::format::gguf {
namespace {

constexpr Dialect kDialects[] = {{"llama", "llama", true},     {"qwen2", "qwen2"},        {"qwen3", "qwen3"},
                                 {"smollm3", "smollm3", true}, {"gemma3", "gemma3_text"}, {"lfm2", "lfm2"}};

struct NameMapping {
  std::string_view gguf_stem;
  std::string_view hf_stem;
  std::string_view architecture{};  // empty: any
};

// The first match wins.
constexpr NameMapping kNames[] = {
    {"ffn_norm", "pre_feedforward_layernorm", "gemma3"},
    {"post_attention_norm", "post_attention_layernorm", "gemma3"},
    {"post_ffw_norm", "post_feedforward_layernorm", "gemma3"},
    {"token_embd_norm", "model.embedding_norm", "lfm2"},
    {"output_norm", "model.embedding_norm", "lfm2"},
    {"attn_norm", "operator_norm", "lfm2"},
    {"attn_q_norm", "self_attn.q_layernorm", "lfm2"},
    {"attn_k_norm", "self_attn.k_layernorm", "lfm2"},
    {"attn_output", "self_attn.out_proj", "lfm2"},
    {"shortconv.conv", "conv.conv", "lfm2"},
    {"shortconv.in_proj", "conv.in_proj", "lfm2"},
    {"shortconv.out_proj", "conv.out_proj", "lfm2"},
    {"ffn_norm", "ffn_norm", "lfm2"},
    {"ffn_gate", "feed_forward.w1", "lfm2"},
    {"ffn_up", "feed_forward.w3", "lfm2"},
    {"ffn_down", "feed_forward.w2", "lfm2"},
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

// A name is an optional "blk.N.", a stem, and ".weight" or ".bias".
std::string Dialect::hf_name(const std::string& name) const {
  constexpr std::string_view kLayer = "blk.";
  const std::size_t start = name.starts_with(kLayer) ? name.find('.', kLayer.size()) + 1 : 0;
  const std::size_t end = name.rfind('.');
  if (end == std::string::npos || end < start) return name;
  const auto* const found = std::ranges::find_if(kNames, [&](const NameMapping& entry) {
    return name.compare(start, end - start, entry.gguf_stem) == 0 &&
           (entry.architecture.empty() || entry.architecture == architecture);
  });
  if (found == std::end(kNames)) return name;
  const std::string layer =
      start > 0 ? "model.layers." + name.substr(kLayer.size(), start - kLayer.size()) : "";
  return layer + std::string(found->hf_stem) + name.substr(end);
}

std::uint64_t Dialect::gguf_row(std::string_view name, std::uint64_t row, std::uint64_t head_size) const {
  if (!permutes_qk || (name.find(".q_proj.") == name.npos && name.find(".k_proj.") == name.npos)) return row;
  const std::uint64_t channel = row % head_size;
  return row - channel + 2 * (channel % (head_size / 2)) + channel / (head_size / 2);
}

}  // namespace kinglet::format::gguf
