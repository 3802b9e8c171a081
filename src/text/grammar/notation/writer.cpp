#include "text/grammar/notation/writer.h"

#include "base/json_value.h"

namespace kinglet::text::grammar {
namespace {

class NotationWriter {
 public:
  explicit NotationWriter(const CallFormat& format) : format_(format) {}

  void value(const Json& json) {
    if (is(Notation::kXml))
      return raw(json.is_string() ? json.get_ref<const std::string&>() : json.dump(), kXmlValueEnd);
    if (json.is_structured()) return items(json, json.is_array() ? "[]" : "{}", is(Notation::kGemma));
    if (json.is_string() && is(Notation::kGemma)) {
      out_ += format_.quote;
      return raw(json.get_ref<const std::string&>(), format_.quote);
    }
    if (is(Notation::kPython) && json.is_null()) {
      out_ += "None";
    } else if (is(Notation::kPython) && json.is_boolean()) {
      out_ += json.get<bool>() ? "True" : "False";
    } else {
      out_ += json.dump();
    }
  }

  void arguments(const Json& object) {
    const std::string_view brackets = is(Notation::kXml) ? "</" : is(Notation::kPython) ? "()" : "{}";
    items(object, brackets, !is(Notation::kJson));
  }

  std::optional<std::string> take() { return is_exact_ ? std::optional(std::move(out_)) : std::nullopt; }

 private:
  bool is(Notation notation) const { return format_.notation == notation; }

  void raw(const std::string& text, std::string_view end) {
    is_exact_ = is_exact_ && text.find(end) == std::string::npos;
    out_.append(text).append(end);
  }

  void items(const Json& json, std::string_view brackets, bool has_bare_keys) {
    out_ += brackets[0];
    for (auto item = json.begin(); item != json.end(); ++item) {
      if (item != json.begin() && !is(Notation::kXml)) out_ += is(Notation::kGemma) ? "," : ", ";
      if (json.is_object()) {
        const std::optional<std::string> key =
            has_bare_keys ? write_key(item.key(), format_.notation) : json_string(item.key()) + ": ";
        is_exact_ = is_exact_ && key;
        out_ += key.value_or("");
      }
      value(*item);
      if (is(Notation::kXml)) out_ += kXmlNextTag;
    }
    out_ += brackets[1];
  }

  const CallFormat& format_;
  std::string out_;
  bool is_exact_ = true;
};

}  // namespace

KeyDelimiters key_delimiters(Notation notation) {
  if (notation == Notation::kXml) return {"parameter=", ">\n"};
  return {"", notation == Notation::kPython ? "=" : ":"};
}

std::optional<std::string> write_key(std::string_view key, Notation notation) {
  const auto [open, close] = key_delimiters(notation);
  // Whitespace before a key is skipped, and a bracket would end the object.
  if (key.empty() || key.find(close[0]) != key.npos || key.find_first_of(" \t\r\n)]}") == 0)
    return std::nullopt;
  return std::string(open).append(key).append(close);
}

std::optional<std::string> write_value(const Json& value, const CallFormat& format) {
  NotationWriter writer(format);
  writer.value(value);
  return writer.take();
}

std::optional<std::string> write_arguments(const Json& object, const CallFormat& format) {
  NotationWriter writer(format);
  writer.arguments(object);
  return writer.take();
}

std::string json_string(std::string_view text) { return Json(std::string(text)).dump(); }

}  // namespace kinglet::text::grammar
