#include "format/gguf/model.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/sampling_defaults.h"

namespace kinglet::format::gguf {
namespace {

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

}  // namespace

ModelDescription read_metadata(const File& file) {
  if (file.text("general.type") == "adapter")
    file.fail_unsupported("general.type", "a model is needed here. Attach it to one");
  ModelDescription model;
  model.config = config_of(file);
  if (!file["tokenizer.chat_template"].is_null()) model.chat_template = file.text("tokenizer.chat_template");
  const std::string name = file.text("general.license.name");
  model.history.license = (name.empty() ? file.text("general.license") : name).substr(0, kMaxLicenseBytes);
  add_tokens(file, model);
  model.sampling = read_sampling(file);
  return model;
}

}  // namespace kinglet::format::gguf
