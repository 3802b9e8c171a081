// Builds safetensors files, valid or malformed, for the tests of their readers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string safetensors(std::string_view header, std::string_view data) {
  return bytes_of<std::uint64_t>({header.size()}).append(header).append(data);
}

// A file that holds one vector.
template <class T>
std::string one_tensor(const std::string& name, const std::string& dtype, const std::vector<T>& values) {
  const std::string data = bytes_of(values);
  return safetensors(R"({")" + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" +
                         std::to_string(values.size()) + R"(],"data_offsets":[0,)" +
                         std::to_string(data.size()) + "]}}",
                     data);
}

}  // namespace kinglet
