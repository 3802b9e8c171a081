#include "support/models.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <random>

#include "base/json_value.h"
#include "format/checkpoint.h"
#include "format/hub_file.h"
#include "support/safetensors_writer.h"

namespace kinglet::testing {

namespace fs = std::filesystem;

Tensors read_tensors(const fs::path& folder) {
  const format::Checkpoint checkpoint(folder);
  Tensors tensors;
  for (const std::string& name : checkpoint.names()) {
    Tensor& tensor = tensors[name];
    tensor.shape = checkpoint.shape(name);
    tensor.values.resize(
        std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies()));
    checkpoint.read(name, 0, tensor.values);
  }
  return tensors;
}

fs::path pack_once(const std::string& name, const std::function<void(const fs::path&)>& pack_to) {
  static const TempFolder kFolder;
  // ctest names a folder for all programs to share, since packing takes much of their time.
  static const char* const kShared = std::getenv("KINGLET_TEST_PACKS");  // NOLINT(concurrency-mt-unsafe)
  const std::string file = name + ".kinglet";
  fs::path path = kShared != nullptr ? fs::path(kShared) / file : kFolder / file;
  if (fs::exists(path)) return path;
  // Another program may be packing it too. The first link wins, so the file never changes.
  const fs::path own = fmt::format("{}.{}", path.string(), getpid());
  fs::create_directories(path.parent_path());
  pack_to(own);
  std::error_code ignored;
  fs::create_hard_link(own, path, ignored);
  fs::remove(own);
  return path;
}

fs::path packed_path(const std::string& name, const std::string& bits) {
  return pack_once(name + bits, [&](const fs::path& output) {
    unwrap(pack(data_path("models/" + name), output, {.bits = bits}));
  });
}

Model open_model(const std::string& name, const std::string& bits, const ModelOptions& options) {
  return unwrap(Model::open(packed_path(name, bits), options));
}

ModelCopy::ModelCopy(const std::string& name) {
  fs::copy(data_path("models/" + name), folder());
  patch("config.json", R"({"max_position_embeddings": 96})");
}

ModelCopy::ModelCopy(const Encoder& encoder) {
  fs::copy(data_path("encoders/" + encoder.name), folder(), fs::copy_options::recursive);
}

void ModelCopy::patch(const std::string& file, std::string_view changes) const {
  Json fields = format::read_object(folder() / file);
  fields.merge_patch(parse_json(changes, "the patch"));
  write_file(folder() / file, fields.dump());
}

void ModelCopy::edit_tensors(const std::function<void(Tensors&)>& edit) const {
  Tensors tensors = read_tensors(folder());
  edit(tensors);
  Json header;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t start = data.size();
    data += bytes_of(tensor.values);
    header[name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {start, data.size()}}};
  }
  write_file(folder() / "model.safetensors", safetensors(header.dump(), data));
}

// With its layers zeroed, the model maps each token straight to the next.
void ModelCopy::script(const std::vector<Token>& script) const {
  patch("config.json", R"({"tie_word_embeddings": false})");
  edit_tensors([&](Tensors& tensors) {
    for (auto& [name, tensor] : tensors)
      std::ranges::fill(tensor.values, name == "model.norm.weight" ? 1.0F : 0.0F);
    Tensor& embedding = tensors.at("model.embed_tokens.weight");
    Tensor& head = tensors["lm_head.weight"] = embedding;
    const std::int64_t hidden = embedding.shape[1];
    for (Token token = 0; token < embedding.shape[0]; ++token) {
      const auto place = std::ranges::find(script, token) - script.begin();
      const bool scripted = place < std::ssize(script);
      embedding.values[token * hidden + (scripted ? place + 1 : 0)] = 1;
      if (scripted) head.values[token * hidden + place] = 10;
    }
  });
}

Result<void> ModelCopy::pack(const PackOptions& options) const {
  return kinglet::pack(folder(), output(), options);
}

Model ModelCopy::open(const PackOptions& options) const {
  unwrap(pack(options));
  return unwrap(Model::open(output()));
}

std::vector<Token> random_tokens(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 700);
  return tokens;
}

std::vector<float> logits_of(const Session& session) {
  EXPECT_FALSE(session.logits().empty());
  return {session.logits().begin(), session.logits().end()};
}

std::vector<float> logits_after(const Model& model, std::span<const Token> tokens,
                                const SessionOptions& options) {
  Session session = unwrap(Session::create(model, options));
  unwrap(session.feed(tokens));
  return logits_of(session);
}

std::vector<std::string> drain(Reply& reply) {
  std::vector<std::string> pieces;
  while (const std::optional<Event> event = reply.next()) {
    if (event->kind == Event::Kind::kText) pieces.emplace_back(event->text);
  }
  return pieces;
}

}  // namespace kinglet::testing
