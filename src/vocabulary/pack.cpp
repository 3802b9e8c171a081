#include "vocabulary/pack.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/json_value.h"
#include "format/float16.h"
#include "format/hub_file.h"
#include "format/model_file.h"

namespace kinglet::vocabulary {
namespace {

// Far above any trained weight, and low enough that no sum of weights overflows.
constexpr float kMaxMagnitude = 1e6F;

bool is_valid(float value) { return std::abs(value) <= kMaxMagnitude; }

std::vector<std::uint16_t> bf16_of(const std::vector<float>& floats) {
  std::vector<std::uint16_t> halves(floats.size());
  std::ranges::transform(floats, halves.begin(), format::to_bf16);
  return halves;
}

template <class Item>
std::vector<Item> read_list(const format::Container& file, const char* section, std::size_t count) {
  const Bytes bytes = file.checked(section);
  if (bytes.size() != count * sizeof(Item))
    file.fail_damaged(fmt::format("its {} have the wrong size", section));
  std::vector<Item> items(count);
  if (count > 0) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

std::vector<float> read_rows(const format::Container& file, const char* section, std::size_t count) {
  std::vector<float> floats(count);
  std::ranges::transform(read_list<std::uint16_t>(file, section, count), floats.begin(), format::from_bf16);
  return floats;
}

}  // namespace

void TokenRows::round_to_bf16() {
  for (std::vector<float>* rows : {&inputs, &outputs}) {
    for (float& value : *rows) value = format::from_bf16(format::to_bf16(value));
  }
}

std::uint64_t token_checksum_of(const text::Tokenizer& extended, const text::Extension& extension) {
  format::Checksum checksum;
  for (int index = 0; index < extension.size(); ++index)
    checksum.add(std::as_bytes(std::span(extended.bytes(extension.first + index))));
  return checksum.value();
}

void write_pack(const std::filesystem::path& path, const std::string& checkpoint, const Pack& pack,
                const format::Evaluation& evaluation) {
  const TokenRows& rows = pack.rows;
  for (const std::vector<float>* list : {&rows.inputs, &rows.outputs, &rows.biases}) {
    if (!std::ranges::all_of(*list, is_valid))
      fail(ErrorCode::kInvalidArgument, "training diverged. Lower the learning rate.");
  }
  format::ContainerWriter file(path, kPackFile);
  file.add("description", Json{{"checkpoint", checkpoint},
                               {"tokens", pack.extension.size()},
                               {"input_only", rows.is_input_only()}}
                              .dump());
  file.add("spelling", std::array{pack.token_checksum});
  file.add("pairs", pack.extension.pairs);
  file.add("inputs", bf16_of(rows.inputs));
  file.add("outputs", bf16_of(rows.outputs));
  file.add("biases", rows.biases);
  format::write_evaluation(file, evaluation);
  file.commit();
}

Pack read_pack(const format::Container& file, const std::string& checkpoint, const graph::Graph& graph) {
  const Json description = parse_json(file.checked_text("description"), file.name());
  const Json& tokens = format::field(description, "tokens");
  const Json& input_only = format::field(description, "input_only");
  format::require_checkpoint(file, description, checkpoint);
  if (!tokens.is_number_unsigned() || tokens < 1 || tokens > text::kMaxNewTokens || !input_only.is_boolean())
    file.fail_damaged("its description is malformed");
  const auto count = tokens.get<std::size_t>();
  const std::size_t output_count = input_only.get<bool>() ? 0 : count;
  Pack pack = {{graph.vocabulary(), read_list<text::TokenPair>(file, "pairs", count)},
               {read_rows(file, "inputs", count * graph.hidden_size()),
                read_rows(file, "outputs", output_count * graph.hidden_size()),
                read_list<float>(file, "biases", output_count)},
               read_list<std::uint64_t>(file, "spelling", 1)[0]};
  for (const std::vector<float>* list : {&pack.rows.inputs, &pack.rows.outputs, &pack.rows.biases}) {
    if (!std::ranges::all_of(*list, is_valid)) file.fail_damaged("it holds a NaN or a huge number");
  }
  return pack;
}

}  // namespace kinglet::vocabulary
