#include "format/gguf/model.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/sampling_defaults.h"

namespace kinglet::format::gguf {
namespace {

constexpr const char* kRopeDivisors = "rope_freqs.weight";
constexpr std::uint64_t kMaxDivisors = 1024;

// Rebuilds config.json from GGUF metadata. The architecture's own code validates the values.
class ConfigWriter {
 public:
  explicit ConfigWriter(const File& file) : file_(file), dialect_(Dialect::of(file)) {}

  std::string write() {
    const auto embedding = file_.tensors().find("token_embd.weight");
    if (embedding == file_.tensors().end())
      fail(ErrorCode::kDamaged, "{} lacks the tensor token_embd.weight, so it is not a whole model",
           file_.name());
    if (arch_value("expert_count") > 0)
      file_.fail_unsupported(arch_key("expert_count"), "mixtures of experts are not supported");
    config_ = {{"model_type", dialect_.model_type},
               {"vocab_size", embedding->second.shape[0]},
               {"tie_word_embeddings", !has("output.weight")},
               {"attention_bias", has("blk.0.attn_q.bias")},
               {"mlp_bias", has("blk.0.ffn_up.bias")}};
    copy("block_count", "num_hidden_layers");
    copy("context_length", "max_position_embeddings");
    copy("embedding_length", "hidden_size");
    copy("feed_forward_length", "intermediate_size");
    copy("attention.head_count", "num_attention_heads");
    copy("attention.head_count_kv", "num_key_value_heads");
    copy("attention.key_length", "head_dim");
    copy("attention.layer_norm_rms_epsilon", dialect_.architecture == "lfm2" ? "norm_eps" : "rms_norm_eps");
    copy("attention.sliding_window", "sliding_window");
    write_rope();
    if (dialect_.architecture == "gemma3") write_gemma3();
    if (dialect_.architecture == "lfm2") write_lfm2();
    return config_.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  std::string arch_key(const char* key) const { return fmt::format("{}.{}", dialect_.architecture, key); }
  const Json& arch_value(const char* key) const { return file_[arch_key(key)]; }
  bool has(const char* tensor) const { return file_.tensors().contains(tensor); }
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
    if (!arch_value("rope.dimension_count").is_null() && arch_value("rope.dimension_count") != head_size())
      file_.fail_unsupported(arch_key("rope.dimension_count"), "partial RoPE is not supported");
    const std::string scaling = file_.text(arch_key("rope.scaling.type"));
    const Json& factor =
        arch_value(arch_value("rope.scaling.factor").is_null() ? "rope.scale_linear" : "rope.scaling.factor");
    if (scaling.empty() ? factor > 0 : scaling != "none")
      config_["rope_scaling"] = {{"rope_type", scaling.empty() ? "linear" : scaling}, {"factor", factor}};
    if (!has(kRopeDivisors)) return;
    if (config_.contains("rope_scaling"))
      file_.fail_unsupported(arch_key("rope.scaling.type"), "its frequencies are scaled already");
    std::vector<float> divisors(std::min(file_.tensors().at(kRopeDivisors).elements, kMaxDivisors));
    file_.read(kRopeDivisors, 0, divisors);
    config_["rope_scaling"] = {{"rope_type", "divided"}, {"divisors", divisors}};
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

  // GGUF lists LFM2's KV head count for each layer, with 0 for a convolution layer.
  void write_lfm2() {
    config_["block_auto_adjust_ff_dim"] = false;
    config_["conv_bias"] = has("blk.0.shortconv.conv.bias");
    copy("shortconv.l_cache", "conv_L_cache");
    const Json& heads = arch_value("attention.head_count_kv");
    if (!heads.is_array()) return;
    for (const Json& count : heads) {
      config_["layer_types"].push_back(count == 0 ? "conv" : "full_attention");
      if (count != 0) config_["num_key_value_heads"] = count;
    }
  }

  const File& file_;
  const Dialect& dialect_;
  Json config_;
};

void add_tokens(const File& file, ModelDescription& model) {
  const Json& tokens = file["tokenizer.ggml.tokens"];
  if (!tokens.is_array()) return;
  std::set<Token> ends;
  for (const auto& [gguf_name, name] : {std::pair("bos", "bos"),
                                        {"eos", "eos"},
                                        {"unknown", "unk"},
                                        {"padding", "pad"},
                                        {"eot", ""},
                                        {"eom", ""}}) {
    const Json& id = file[fmt::format("tokenizer.ggml.{}_token_id", gguf_name)];
    if (!id.is_number_integer() || id < 0 || id >= tokens.size() ||
        !tokens[id.get<std::size_t>()].is_string())
      continue;
    if (*name != 0)
      model.special_tokens[fmt::format("{}_token", name)] = tokens[id.get<std::size_t>()].get<std::string>();
    if (std::string_view(gguf_name).starts_with("eo")) ends.insert(id.get<Token>());
  }
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].is_string() &&
        std::ranges::count(kEndOfTurnTokens, tokens[id].get_ref<const std::string&>()) > 0)
      ends.insert(static_cast<Token>(id));
  }
  model.end_tokens.assign(ends.begin(), ends.end());
}

class Tensors final : public NamedTensors {
 public:
  Tensors(const File& file, int head_size) : file_(file), dialect_(Dialect::of(file)), head_size_(head_size) {
    for (const auto& [name, tensor] : file.tensors()) {
      if (name != kRopeDivisors && !gguf_names_.emplace(dialect_.hf_name(name), name).second)
        fail(ErrorCode::kDamaged, "{}: tensor {} is there under two names", file.name(), json_excerpt(name));
    }
    for (const auto& [name, gguf_name] : gguf_names_) names_.insert(name);
  }

  const char* config_name() const override { return "header"; }

  std::vector<std::string> last_tensor_names() const override {
    return {std::ranges::max(names(), {}, [&](const std::string& name) { return tensor(name).offset; })};
  }

  std::vector<std::int64_t> shape(const std::string& name) const override {
    std::vector<std::int64_t> shape = tensor(name).shape;
    if (name.ends_with(".conv.conv.weight")) shape.insert(shape.begin() + 1, 1);
    return shape;
  }

  void read(const std::string& name, std::uint64_t first, std::span<float> out) const override {
    const std::uint64_t columns = tensor(name).elements / tensor(name).shape[0];
    const bool by_rows = dialect_.gguf_row(name, 1, head_size_) != 1;
    for (std::span<float> rest = out; !rest.empty();) {
      const std::size_t count =
          by_rows ? std::min<std::size_t>(rest.size(), columns - first % columns) : rest.size();
      file_.read(gguf_names_.at(name),
                 dialect_.gguf_row(name, first / columns, head_size_) * columns + first % columns,
                 rest.first(count));
      rest = rest.subspan(count);
      first += count;
    }
    if (dialect_.architecture != "gemma3" || !name.ends_with("norm.weight")) return;
    for (float& value : out) value -= 1;  // which the converter has added
  }

 private:
  const File::Tensor& tensor(const std::string& name) const {
    return file_.tensors().at(gguf_names_.at(name));
  }

  const File& file_;
  const Dialect& dialect_;
  int head_size_;
  std::map<std::string, std::string> gguf_names_;  // by transformers' name
};

}  // namespace

ModelDescription read_metadata(const File& file) {
  if (file.text("general.type") == "adapter")
    file.fail_unsupported("general.type", "a model is needed here. Attach it to one");
  ModelDescription model;
  model.config = ConfigWriter(file).write();
  if (!file["tokenizer.chat_template"].is_null()) model.chat_template = file.text("tokenizer.chat_template");
  const std::string name = file.text("general.license.name");
  model.history.license = (name.empty() ? file.text("general.license") : name).substr(0, kMaxLicenseBytes);
  add_tokens(file, model);
  model.sampling = read_sampling(file);
  return model;
}

std::unique_ptr<NamedTensors> tensors_of(const File& file, int head_size) {
  return std::make_unique<Tensors>(file, head_size);
}

}  // namespace kinglet::format::gguf
