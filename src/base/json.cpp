#include "base/json.h"

#include <vector>

#include "base/error.h"
#include "base/json_value.h"

namespace kinglet {
namespace {

// Builds nothing: it only finds syntax errors and counts.
class LimitChecker final : public Json::json_sax_t {
 public:
  LimitChecker(const std::string& name, int max_keys) : name_(name), max_keys_(max_keys) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& /*key*/) override {
    if (++keys_.back() > max_keys_) {
      fail(ErrorCode::kTooLarge, "{} has an object with more than {} keys", name_, max_keys_);
    }
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);           // the library's own error number
    cause = cause.substr(0, cause.find("; last read"));  // which can be the whole file
    fail(ErrorCode::kDamaged, "{} is not valid JSON: {}. Correct it or get it again.", name_,
         cause.substr(0, 200));
  }

 private:
  bool enter() {
    if (std::ssize(keys_) == kMaxJsonDepth) {
      fail(ErrorCode::kTooLarge, "{} is nested more than {} levels deep", name_, kMaxJsonDepth);
    }
    keys_.push_back(0);
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  const std::string& name_;
  int max_keys_;
  std::vector<int> keys_;  // seen so far at each open level
};

}  // namespace

void check_json_limits(std::string_view text, const std::string& name, int max_keys) {
  LimitChecker checker(name, max_keys);
  Json::sax_parse(text, &checker);
}

Json parse_json(std::string_view text, const std::string& name) {
  check_json_limits(text, name, kMaxJsonKeys);
  return Json::parse(text);
}

}  // namespace kinglet
