#include "vocabulary/loaded_pack.h"

#include "base/error.h"

namespace kinglet::vocabulary {

std::unique_ptr<const LoadedPack> LoadedPack::open(const std::filesystem::path& path,
                                                   const std::string& checkpoint, Bytes tokenizer,
                                                   const kernels::Kernels& kernels, const graph::Graph& graph,
                                                   graph::Weights& weights) {
  const format::MappedContainer file(InputFile{path}, kPackFile);
  Pack pack = read_pack(file, checkpoint, graph);
  std::vector<std::byte> extended =
      with_error_prefix(file.name(), [&] { return text::extend_tokenizer(tokenizer, pack.extension); });
  if (token_checksum_of(text::Tokenizer(extended), pack.extension) != pack.token_checksum) {
    fail(ErrorCode::kWrongModel,
         "{} was made for these weights with another tokenizer. Train it again for this model.", file.name());
  }
  const int count = pack.extension.size();
  ExtraRows rows(graph, weights, count);
  rows.set(kernels, pack.rows);
  const std::uint64_t bytes =
      extended.capacity() + ExtraRows::bytes(graph, weights, count) + count * sizeof(text::TokenPair);
  auto attached = std::make_unique<const LoadedPack>(
      LoadedPack{std::move(pack.extension), std::move(extended), std::move(rows), pack.rows.is_input_only(),
                 pack.token_checksum, file.fingerprint(), bytes});
  attached->rows.attach(graph, weights);
  return attached;
}

}  // namespace kinglet::vocabulary
