#include "adapter/adapter_file.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_value.h"
#include "base/pages.h"
#include "format/hub_file.h"

namespace kinglet::adapter {
namespace {

using format::field;

std::vector<Rounded::Layer> read_layers(const format::Container& file, const BaseModel& base) {
  const Json description = parse_json(file.checked_text("description"), file.name());
  const Json& checkpoint = field(description, "checkpoint");
  const Json& ranks = field(description, "ranks");
  if (!checkpoint.is_string() || !ranks.is_object()) file.fail_damaged("its description is malformed");
  if (checkpoint.get<std::string>() != base.checkpoint) {
    fail(ErrorCode::kWrongModel,
         "{} was made for the checkpoint {}, but this model is \"{}\". Use the model that it was trained on.",
         file.name(), format::brief(checkpoint), base.checkpoint);
  }
  std::vector<Rounded::Layer> layers;
  for (const Module& module : linear_modules(base.graph)) {
    const Json& rank = field(ranks, module.name);
    if (rank.is_number_unsigned() && rank >= 1 && rank <= kMaxStoredRank)
      layers.push_back({module.weight, rank.get<int>()});
  }
  if (layers.size() != ranks.size()) file.fail_damaged("it names a layer or a rank that cannot be");
  return layers;
}

template <class Number>
std::vector<Number> copy_of(Bytes bytes) {
  const std::span numbers(reinterpret_cast<const Number*>(bytes.data()), bytes.size() / sizeof(Number));
  return {numbers.begin(), numbers.end()};
}

bool is_finite(float value) { return std::isfinite(value); }

}  // namespace

void write_adapter_file(const std::filesystem::path& path, const graph::Graph& graph,
                        const std::string& checkpoint, const Rounded& rounded) {
  Json ranks = Json::object();
  for (const auto& [weight, rank] : rounded.layers) ranks[module_name(graph, weight)] = rank;
  format::ContainerWriter file(path, kAdapterFile);
  file.add("description", Json{{"checkpoint", checkpoint}, {"ranks", ranks}}.dump());
  file.add("scales", rounded.scales);
  file.add("components", rounded.components);
  file.add("prompt", rounded.prompt);
  file.commit();
}

Rounded read_adapter_file(const InputFile& file, std::uint64_t offset, std::uint64_t length,
                          const BaseModel& base, Reserve reserve) {
  const Pages pages(file, offset, length);
  const format::Container container(pages.bytes(), file.name(), kAdapterFile);
  Rounded rounded;
  rounded.layers = read_layers(container, base);
  std::uint64_t rows = 0;
  std::uint64_t count = 0;
  for (const auto& [weight, rank] : rounded.layers) {
    rows += 2 * rank;
    count += std::uint64_t{1} * rank * (base.graph.weights[weight].columns + base.graph.weights[weight].rows);
  }
  const Bytes scales = container.unchecked(container.section("scales"));
  const Bytes components = container.unchecked(container.section("components"));
  const Bytes prompt = container.unchecked(container.section("prompt"));
  const std::size_t token_bytes = base.graph.hidden_size() * sizeof(float);
  if (scales.size() != rows * sizeof(float) || components.size() != count ||
      prompt.size() % token_bytes != 0 || prompt.size() / token_bytes > kMaxVirtualTokens) {
    container.fail_damaged("its numbers do not fit the model's shapes");
  }
  if (components.empty() && prompt.empty()) container.fail_damaged("it adapts nothing");

  reserve(scales.size() + components.size() + prompt.size());
  container.verify({});
  rounded.scales = copy_of<float>(scales);
  rounded.components = copy_of<std::int8_t>(components);
  rounded.prompt = copy_of<float>(prompt);
  if (!std::ranges::all_of(rounded.scales, is_finite) || !std::ranges::all_of(rounded.prompt, is_finite))
    container.fail_damaged("it holds a NaN or an infinity");
  return rounded;
}

}  // namespace kinglet::adapter
