// A reader for GGUF versions 2 and 3, whole or split into parts: typed metadata keys, a list of tensors, and
// their data. The file is read, not mapped.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "base/file.h"
#include "base/json.h"
#include "format/gguf/blocks.h"

namespace kinglet::format::gguf {

// Decides by the magic bytes or the extension.
bool is_gguf(const std::filesystem::path& path);

// All the parts that a name such as model-00002-of-00003.gguf implies, in order. For another name, `path`.
std::vector<std::filesystem::path> part_paths(const std::filesystem::path& path);

class File {
 public:
  struct Tensor {
    const BlockType* type = nullptr;
    std::vector<std::int64_t> shape;  // rows first, as in transformers
    std::uint64_t elements = 1;
    std::size_t part = 0;
    std::uint64_t offset = 0;  // in its part
  };

  // Checks the header, and that each tensor can be read and lies inside the file. Any part of a split file
  // opens all of them.
  explicit File(const std::filesystem::path& path);
  ~File();

  const std::string& name() const { return parts_.front()->name(); }
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  const Json& operator[](const std::string& key) const;  // null if absent
  std::string text(const std::string& key) const;        // empty if absent
  // Throws kUnsupported: "`file`: `key` is `value`, but `reason`."
  [[noreturn]] void fail_unsupported(const std::string& key, std::string_view reason) const;

  // Dequantizes into `out`, from element `first` on. Thread-safe.
  void read(const std::string& tensor_name, std::uint64_t first, std::span<float> out) const;

 private:
  using Keys = std::map<std::string, std::unique_ptr<Json>>;

  Keys read_part(const std::filesystem::path& path);
  void read_all_parts(const std::filesystem::path& path);

  std::vector<std::unique_ptr<InputFile>> parts_;
  Keys keys_;  // the first part's
  std::map<std::string, Tensor> tensors_;
};

}  // namespace kinglet::format::gguf
