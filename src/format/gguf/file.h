// One GGUF file of version 2 or 3: typed keys, a list of tensors, and their numbers. It is read, not mapped.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "base/file.h"
#include "base/json.h"
#include "format/gguf/blocks.h"

namespace kinglet::format::gguf {

// By its first bytes or its name.
bool is_gguf(const std::filesystem::path& path);

class File {
 public:
  struct Tensor {
    const BlockType* type = nullptr;
    std::vector<std::int64_t> shape;  // rows first, as in transformers
    std::uint64_t elements = 1;
    std::uint64_t offset = 0;  // in the file
  };

  // Checks the header, and that each tensor can be read and lies inside the file.
  explicit File(const std::filesystem::path& path);
  ~File();

  const std::string& name() const { return file_.name(); }
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  const Json& operator[](const std::string& key) const;  // null if absent
  std::string text(const std::string& key) const;        // empty if absent
  // "`file`: `key` is `value`, but `limit`."
  [[noreturn]] void refuse(const std::string& key, std::string_view limit) const;

  // Fills `out` from element `first` on. Threads may call it at once.
  void read(const std::string& tensor_name, std::uint64_t first, std::span<float> out) const;

 private:
  void place_tensors(std::uint64_t header_bytes);

  InputFile file_;
  std::map<std::string, std::unique_ptr<Json>> keys_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace kinglet::format::gguf
