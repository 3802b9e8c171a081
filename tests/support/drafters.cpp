#include "support/drafters.h"

#include "support/drafts.h"

namespace kinglet::testing {
namespace {

// An assistant's clusters need a vocabulary of whole panels.
struct PaddedGemma : ModelCopy {
  PaddedGemma() : ModelCopy("gemma4") {
    patch("config.json", R"({"vocab_size": 736})");
    edit_tensors([](Tensors& tensors) {
      Tensor& embedding = tensors.at("model.embed_tokens.weight");
      embedding.shape[0] = 736;
      embedding.values.resize(736 * embedding.shape[1]);
    });
  }
};

struct QwenWithMtp : ModelCopy {
  QwenWithMtp() : ModelCopy("qwen3_5") {
    edit_tensors([](Tensors& tensors) { tensors.merge(read_tensors(data_path("drafters/mtp"))); });
  }
};

}  // namespace

const ModelCopy& drafter_target(const std::string& name) {
  if (name == "mtp") {
    static const QwenWithMtp kQwen;
    return kQwen;
  }
  static const PaddedGemma kGemma;
  return kGemma;
}

std::filesystem::path drafter_folder(const std::string& name) {
  return name == "mtp" ? drafter_target(name).folder() : data_path("drafters/" + name);
}

DraftedModel open_with_drafter(const std::string& name, const std::string& bits,
                               const ModelOptions& options) {
  const ModelCopy& target = drafter_target(name);
  const std::filesystem::path packed = target.output().replace_filename(bits + ".kinglet");
  const std::filesystem::path draft = target.output().replace_filename(name + bits + ".draft");
  if (!std::filesystem::exists(packed))
    unwrap(pack(target.folder(), packed, {.bits = bits, .ngram_table = false}));
  const Model model = unwrap(Model::open(packed, options));
  engine_of(model).runner().pass_costs().freeze();
  if (!std::filesystem::exists(draft)) unwrap(convert_draft(model, drafter_folder(name), draft));
  return {model, unwrap(SharedDraft::open(model, draft)), draft};
}

}  // namespace kinglet::testing
