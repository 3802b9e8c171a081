#include "support/adapters.h"

#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/safetensors.h"

namespace kinglet::testing {

namespace fs = std::filesystem;

fs::path adapter_path(const std::string& name) { return data_path("adapters/" + name); }

std::string model_of(const std::string& name) { return name.substr(0, name.find('-')); }

Adapter open_adapter(const Model& model, const std::string& name) {
  return unwrap(Adapter::open(model, adapter_path(name)));
}

Adapter quantized_adapter(const Model& model, const std::string& name) {
  const TempFolder folder;
  unwrap(open_adapter(model, name).save(folder / "adapter"));
  return unwrap(Adapter::open(model, folder / "adapter"));
}

std::vector<float> peft_logits(const std::string& name) {
  static const Tensors kGolden = read_tensors(adapter_path("logits"));
  return kGolden.at(name).values;
}

std::vector<float> own_logits(const Model& model, const std::vector<ScaledAdapter>& adapters) {
  std::vector<Token> tokens;
  for (const float token : peft_logits("tokens")) tokens.push_back(static_cast<Token>(token));
  Session session = unwrap(Session::create(model, {.adapters = adapters}));
  unwrap(session.feed(std::span(tokens).first(1)));
  std::vector<float> logits = logits_of(session);
  unwrap(session.feed(std::span(tokens).subspan(1)));
  logits.insert(logits.end(), session.logits().begin(), session.logits().end());
  return logits;
}

AdapterCopy::AdapterCopy(const std::string& name) { fs::copy(adapter_path(name), folder()); }

const AdapterCopy& AdapterCopy::patch(std::string_view changes) const {
  Json fields = format::read_object(config());
  fields.merge_patch(parse_json(changes, "the patch"));
  write_file(config(), fields.dump());
  return *this;
}

const AdapterCopy& AdapterCopy::edit_tensors(const std::function<void(Tensors&)>& edit) const {
  const format::SafetensorsFile file(weights());
  Tensors tensors;
  for (const auto& [name, stored] : file.tensors()) {
    Tensor& tensor = tensors[name] = {stored.shape, std::vector<float>(stored.elements)};
    file.read(name, 0, tensor.values);
  }
  edit(tensors);
  std::vector<format::FloatTensor> edited;
  for (const auto& [name, tensor] : tensors) edited.push_back({name, tensor.shape, tensor.values});
  format::write_safetensors(weights(), edited);
  return *this;
}

const AdapterCopy& AdapterCopy::multiply_rank(int times) const {
  patch(fmt::format(R"({{"r": {}}})", 4 * times));
  return edit_tensors([&](Tensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      const bool is_a = name.ends_with("lora_A.weight");
      const std::ptrdiff_t run = is_a ? std::ssize(tensor.values) : 4;
      std::vector<float> repeated;
      for (auto first = tensor.values.begin(); first != tensor.values.end(); first += run) {
        for (int copy = 0; copy < times; ++copy) repeated.insert(repeated.end(), first, first + run);
      }
      tensor.values = repeated;
      tensor.shape[is_a ? 0 : 1] *= times;
    }
  });
}

}  // namespace kinglet::testing
