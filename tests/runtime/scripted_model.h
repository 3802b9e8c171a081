// A model whose replies a test dictates.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_value.h"
#include "format/hub_file.h"
#include "support/models.h"

namespace kinglet::testing {

struct Script {
  static constexpr Token kFirstId = 720;  // ids go to `pieces`, and then to `extra_tokens`

  // Each is one added token. After any other token, the model generates them in order, and then <|im_end|>.
  std::vector<std::string> pieces;
  std::optional<std::string> chat_template{};
  std::vector<std::string> special{};       // the added tokens that get the "special" flag
  std::vector<std::string> extra_tokens{};  // added tokens that the model never generates
};

inline void pack_script(const Script& script, const std::filesystem::path& output) {
  const ModelCopy copy;
  Json added = format::read_object(copy.folder() / "tokenizer.json")["added_tokens"];
  Json ids;
  std::vector<Token> generated;
  for (const auto* pieces : {&script.pieces, &script.extra_tokens}) {
    for (const std::string& piece : *pieces) {
      const auto id = static_cast<Token>(Script::kFirstId + ids.size());
      added.push_back({{"content", piece}, {"special", std::ranges::count(script.special, piece) > 0}});
      ids[piece] = id;
      if (pieces == &script.pieces) generated.push_back(id);
    }
  }
  generated.push_back(353);
  copy.patch("tokenizer.json", Json{{"added_tokens", added}, {"model", {{"vocab", ids}}}}.dump());
  copy.patch("config.json", R"({"vocab_size": 736, "max_position_embeddings": 1024})");
  copy.edit_tensors([](Tensors& tensors) {
    tensors.at("model.embed_tokens.weight") = {{736, 64}, std::vector<float>(736 * 64)};
  });
  copy.script(generated);
  unwrap(pack(copy.folder(), output, {.bits = "f32", .chat_template = script.chat_template}));
}

inline Model scripted_model(const Script& script) {
  const auto& [pieces, chat_template, special, extra_tokens] = script;
  const Json key = {pieces, chat_template.has_value(), chat_template.value_or(""), special, extra_tokens};
  return unwrap(Model::open(pack_once(fmt::format("script{:x}", std::hash<std::string>()(key.dump())),
                                      [&](const auto& output) { pack_script(script, output); })));
}

}  // namespace kinglet::testing
