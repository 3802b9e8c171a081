// A GGUF file's tensors as transformers has them: undoes the converter's renaming, splitting, reordering and
// reshaping.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_value.h"
#include "format/gguf/model.h"
#include "format/hub_file.h"

namespace kinglet::format::gguf {
namespace {

class Tensors final : public NamedTensors {
 public:
  Tensors(const File& file, const HeadLayout& heads)
      : file_(file), dialect_(Dialect::of(file)), heads_(heads) {
    // A block after the last layer is for multi-token prediction.
    const std::string extra_block = fmt::format("blk.{}.", heads.layers);
    const bool has_extra_block = file[fmt::format("{}.nextn_predict_layers", dialect_.architecture)] == 1;
    for (const auto& [name, tensor] : file.tensors()) {
      if (name.starts_with("rope_f") || (has_extra_block && name.starts_with(extra_block)))
        continue;  // see config_of()
      const std::string renamed = dialect_.hf_name(name);
      const std::size_t star = renamed.find('*');
      const bool is_stack =
          star != std::string::npos && tensor.shape.size() == 3 && tensor.shape[0] == heads.experts;
      for (int expert = 0; expert < (is_stack ? heads.experts : 1); ++expert) {
        const std::string own =
            is_stack ? std::string(renamed).replace(star, 1, std::to_string(expert)) : renamed;
        if (!parts_.emplace(own, std::vector{name}).second)
          fail(ErrorCode::kDamaged, "{}: tensor {} is there under two names", file.name(),
               json_excerpt(name));
        if (is_stack) expert_offsets_[own] = tensor.elements / heads.experts * expert;
      }
    }
    for (int layer = 0; dialect_.architecture.starts_with("granite") && layer < heads.layers; ++layer)
      join_gate_and_up(fmt::format("model.layers.{}.", layer));
    for (const auto& [name, parts] : parts_) names_.insert(name);
  }

  const char* config_name() const override { return "header"; }

  std::vector<std::string> last_tensor_names() const override {
    return {std::ranges::max(names(), {}, [&](const std::string& name) {
      return std::pair(tensor(name).offset, expert_offsets_.contains(name) ? expert_offsets_.at(name) : 0);
    })};
  }

  std::vector<std::int64_t> shape(const std::string& name) const override {
    std::vector<std::int64_t> shape = tensor(name).shape;
    if (expert_offsets_.contains(name)) return {shape[1], shape[2]};
    shape[0] *= std::ssize(parts_.at(name));
    if (name.ends_with(".conv.conv.weight") || name.ends_with(".conv1d.weight"))
      shape.insert(shape.begin() + 1, 1);
    if (name.ends_with("mamba.A_log") || name.ends_with("mamba.D") || name.ends_with("mamba.norm.weight"))
      return {static_cast<std::int64_t>(tensor(name).elements)};
    return shape;
  }

  void read(const std::string& name, std::uint64_t first, std::span<float> out) const override {
    if (const auto expert = expert_offsets_.find(name); expert != expert_offsets_.end())
      return file_.read(parts_.at(name).front(), expert->second + first, out);
    const File::Tensor& stored = tensor(name);
    const std::uint64_t columns = stored.elements / stored.shape[0];
    const bool permutes_columns = heads_.tiles_columns(name);
    const bool permutes_rows = dialect_.gguf_row(name, 1, heads_.head_size) != 1 || heads_.tiles(name);
    // Reads the runs that are contiguous in the file.
    const std::uint64_t run =
        permutes_columns ? heads_.value_size : (permutes_rows ? columns : stored.elements);
    for (std::span<float> rest = out; !rest.empty();) {
      const std::size_t count = std::min<std::size_t>(rest.size(), run - first % run);
      const std::uint64_t row = first % stored.elements / columns;
      const std::uint64_t index = heads_.stored_row(dialect_, name, row, stored.shape[0]) * columns +
                                  heads_.stored_column(name, first % columns);
      file_.read(parts_.at(name).at(first / stored.elements), index, rest.first(count));
      rest = rest.subspan(count);
      first += count;
    }
    if (dialect_.adds_one_to_norms && name.ends_with("norm.weight") &&
        !name.ends_with("linear_attn.norm.weight")) {
      for (float& value : out) value -= 1;
    }
    if (!name.ends_with(".A_log")) return;
    for (float& value : out) value = std::log(-value);  // the file has -exp(A_log)
    require_finite(out, file_.name(), name, first - out.size());
  }

 private:
  const File::Tensor& tensor(const std::string& name) const {
    return file_.tensors().at(parts_.at(name).back());
  }

  void join_gate_and_up(const std::string& layer) {
    const std::string gate = layer + "mlp.gate_proj.weight";
    const std::string up = layer + "mlp.up_proj.weight";
    if (!parts_.contains(gate) || !parts_.contains(up) || tensor(gate).shape != tensor(up).shape) return;
    parts_[layer + "shared_mlp.input_linear.weight"] = {parts_.extract(gate).mapped()[0],
                                                        parts_.extract(up).mapped()[0]};
  }

  const File& file_;
  const Dialect& dialect_;
  HeadLayout heads_;
  std::map<std::string, std::vector<std::string>>
      parts_;  // by transformers' name: the tensors whose rows it joins
  std::map<std::string, std::uint64_t> expert_offsets_;  // in their stacks
};

}  // namespace

std::unique_ptr<NamedTensors> tensors_of(const File& file, const HeadLayout& heads) {
  return std::make_unique<Tensors>(file, heads);
}

}  // namespace kinglet::format::gguf
