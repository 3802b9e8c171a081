// A model's weights with transformers' names, shapes and orders, from whichever kind of file.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace kinglet::format {

class NamedTensors {
 public:
  virtual ~NamedTensors() = default;

  virtual bool contains(const std::string& name) const = 0;
  virtual std::vector<std::string> names() const = 0;       // sorted
  virtual std::vector<std::string> last_names() const = 0;  // of the tensor that ends each file
  virtual std::vector<std::int64_t> shape(const std::string& name) const = 0;
  // Fills `out` from element `first` on. Refuses NaN, infinities and unknown types. Threads may call it at
  // once.
  virtual void read(const std::string& name, std::uint64_t first, std::span<float> out) const = 0;
  virtual const char* config_name() const = 0;  // for messages
};

// Part of reading a tensor. `first` is the place of `values` in it.
void require_finite(std::span<const float> values, const std::string& file, const std::string& tensor,
                    std::uint64_t first);

}  // namespace kinglet::format
