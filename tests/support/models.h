// The small random models of tests/data/models, to run as they are or to alter first.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kinglet/kinglet.h"
#include "support/support.h"

namespace kinglet::testing {

struct Tensor {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

using Tensors = std::map<std::string, Tensor>;

Tensors read_tensors(const std::filesystem::path& folder);

// The path of the model that `pack_to` writes. The programs of one ctest run share it.
std::filesystem::path pack_once(const std::string& name,
                                const std::function<void(const std::filesystem::path&)>& pack_to);
std::filesystem::path packed_path(const std::string& name, const std::string& bits);
Model open_model(const std::string& name, const std::string& bits, const ModelOptions& options = {});

// A copy of a model's folder. Its context is cut to 96 tokens, which makes it quick to pack.
class ModelCopy {
 public:
  explicit ModelCopy(const std::string& name = "tiny");
  struct Encoder {
    std::string name;  // in tests/data/encoders
  };
  explicit ModelCopy(const Encoder& encoder);  // keeps its context

  std::filesystem::path folder() const { return home_ / "model"; }
  std::filesystem::path output() const { return home_ / "model.kinglet"; }

  // Applies a JSON merge patch: null removes a field.
  void patch(const std::string& file, std::string_view changes) const;
  // Leaves the weights as one fp32 file.
  void edit_tensors(const std::function<void(Tensors&)>& edit) const;
  // Makes the tiny model generate `script`, whose tokens must be distinct, after any token that is not in it.
  void script(const std::vector<Token>& script) const;

  Result<void> pack(const PackOptions& options = {.bits = "f32"}) const;
  Model open(const PackOptions& options = {.bits = "f32"}) const;

 private:
  TempFolder home_;
};

std::vector<Token> random_tokens(int count, unsigned seed = 1);
std::vector<float> logits_of(const Session& session);
// Prefills `tokens` in a new session.
std::vector<float> logits_after(const Model& model, std::span<const Token> tokens,
                                const SessionOptions& options = {});
// Runs the reply to its end, and returns the text of each kText event.
std::vector<std::string> drain(Reply& reply);

}  // namespace kinglet::testing
