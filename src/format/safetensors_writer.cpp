#include "format/safetensors_writer.h"

#include "base/file.h"
#include "base/json_value.h"

namespace kinglet::format {

void write_safetensors(const std::filesystem::path& path, std::span<const FloatTensor> tensors) {
  Json fields = {{"__metadata__", {{"format", "pt"}}}};
  std::uint64_t end = 0;
  for (const FloatTensor& tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + tensor.values.size() * sizeof(float));
    fields[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  std::string header = fields.dump();
  header.resize((header.size() + 7) / 8 * 8,
                ' ');  // so that a reader that maps the file finds floats aligned
  const std::uint64_t length = header.size();

  AtomicFile file(path);
  std::uint64_t written = 0;
  const auto append = [&](Bytes bytes) { file.write(std::exchange(written, written + bytes.size()), bytes); };
  append(std::as_bytes(std::span(&length, 1)));
  append(std::as_bytes(std::span(header)));
  for (const FloatTensor& tensor : tensors) append(std::as_bytes(std::span(tensor.values)));
  file.commit();
}

}  // namespace kinglet::format
