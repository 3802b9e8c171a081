// Validated, typed access to the keywords of one JSON Schema node.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace kinglet::text::grammar {

using Types = unsigned;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kAllTypes = 127;

Types type_of(const Json& value);

class SchemaNode {
 public:
  // Rejects unknown keywords, and any that another would override. `schema` and `name` must outlive it.
  SchemaNode(const Json& schema, const std::string& name, const std::string& path, bool is_root);

  bool has(const char* keyword) const;
  const Json& operator[](const char* keyword) const;
  const Json& list(const char* keyword) const;  // these two are empty if the keyword is absent
  const Json& object(const char* keyword) const;
  int count(const char* keyword, int otherwise) const;

  std::pair<double, double> range_of_format() const;  // such as "uint8"

  Types types() const;
  // Without "type", the types that the other keywords imply: "properties" implies an object.
  Types implied_types() const { return implied_types_; }

  std::string path_to(const char* keyword) const { return path_ + '/' + keyword; }
  [[noreturn]] void refuse(std::string_view keyword, std::string_view limit) const;
  [[noreturn]] void fail_keyword(const char* keyword, std::string_view expected) const;

 private:
  const Json& schema_;
  const std::string& name_;
  std::string path_;  // only its tail, if it is long
  Types implied_types_ = 0;
};

}  // namespace kinglet::text::grammar
