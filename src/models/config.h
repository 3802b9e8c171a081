// Typed reading of config.json, or of an object inside it. A field that is null counts as absent.
#pragma once

#include <climits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace kinglet::models {

class Config {
 public:
  Config(std::string_view text, std::string file);

  // With the fields of a JSON object for those that it lacks. As in transformers, a null stays.
  Config with_defaults(std::string_view defaults) const;

  bool has(const std::string& key) const;
  Config object(const std::string& key) const;  // empty if absent

  // Without `otherwise`, the field is required.
  int count(const std::string& key, int most, std::optional<int> otherwise = {}) const;  // from 1
  double positive(const std::string& key, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& key, bool otherwise) const;
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  std::vector<std::string> texts(const std::string& key) const;  // these two are empty if it is absent
  std::vector<double> numbers(const std::string& key) const;

  bool is_classifier() const;  // of whole texts, as a reward model is

  // "`file`: `key` is `value`, but `limit`."
  [[noreturn]] void refuse(const std::string& key, std::string_view limit) const;
  [[noreturn]] void fail_field(const std::string& key, std::string_view expected) const;

 private:
  const Json& value(const std::string& key) const;

  std::string file_;
  std::string prefix_;  // the path to this object
  std::shared_ptr<const Json> fields_;
};

}  // namespace kinglet::models
