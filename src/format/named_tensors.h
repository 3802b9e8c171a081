// A model's source weights with transformers' names, shapes and row order, whatever the file format.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace kinglet::format {

class NamedTensors {
 public:
  virtual ~NamedTensors() = default;

  bool contains(const std::string& name) const { return names_.contains(name); }
  const std::set<std::string>& names() const { return names_; }
  virtual std::vector<std::string> last_tensor_names() const = 0;  // of the tensor that ends each file
  virtual std::vector<std::int64_t> shape(const std::string& name) const = 0;
  // Fills `out` from element `first` on. Rejects NaN, infinities and unknown types. Thread-safe.
  virtual void read(const std::string& name, std::uint64_t first, std::span<float> out) const = 0;
  virtual const char* config_name() const = 0;  // for messages

 protected:
  std::set<std::string> names_;
};

// Rejects NaN and infinities. `first` is the index of values[0] in the tensor, for the message.
void require_finite(std::span<const float> values, const std::string& file, const std::string& tensor,
                    std::uint64_t first);

}  // namespace kinglet::format
