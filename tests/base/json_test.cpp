// JSON parsing: key order, error messages, and the limits on nesting and keys.
#include "support/support.h"

#include "base/json_value.h"

namespace kinglet {
namespace {

using testing::throws;

std::string nested(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

std::string object_with(int keys) {
  std::string text = "{";
  for (int key = 0; key < keys; ++key) text += fmt::format(R"("{}":0,)", key);
  text.back() = '}';
  return text;
}

::testing::AssertionResult refused(const std::string& text, ErrorCode code, std::string_view words) {
  return throws([&] { parse_json(text, "a.json"); }, code, words);
}

TEST(JsonText, KeepsKeysInOrder) {
  const std::string text = R"({"z":1,"a":[true,null,-2.5,"é"]})";
  EXPECT_EQ(parse_json(text, "a.json").dump(), text);
}

TEST(JsonText, NamesTheFileAndThePlaceOfAMistake) {
  EXPECT_TRUE(
      refused("{\n\"a\": x}", ErrorCode::kDamaged, "a.json is not valid JSON: parse error at line 2"));
  for (const char* text : {"", "{", "[1,]", "{} {}", "NaN", "1e999", "\"\xFF\"", R"("\ud800")"}) {
    EXPECT_TRUE(refused(text, ErrorCode::kDamaged, "a.json is not valid JSON")) << text;
  }
}

TEST(JsonText, KeepsAMessageToOneShortLine) {
  for (const std::string& text : {"\"" + std::string(100'000, 'x') + "\n", std::string(100'000, '9')}) {
    const Result<Json> result = guarded([&] { return parse_json(text, "a.json"); });
    ASSERT_FALSE(result);
    EXPECT_LT(result.error().message().size(), 300U);
    EXPECT_EQ(result.error().message().find('\n'), std::string::npos);
  }
}

TEST(JsonText, LimitsNesting) {
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "a.json").is_array());
  EXPECT_TRUE(refused(nested(kMaxJsonDepth + 1), ErrorCode::kTooLarge, "a.json is nested more than 64"));
  EXPECT_TRUE(refused(nested(1'000'000), ErrorCode::kTooLarge, "nested"));
}

TEST(JsonText, LimitsTheKeysOfEachObject) {
  EXPECT_TRUE(refused(object_with(kMaxJsonKeys + 1), ErrorCode::kTooLarge, "a.json has an object with more"));
  const std::string inner = object_with(3);
  EXPECT_NO_THROW(check_json_limits(R"({"a":)" + inner + R"(,"b":)" + inner + "}", "a.json", 3));
  EXPECT_TRUE(throws([&] { check_json_limits(R"({"a":{},"b":[],"c":0})", "a.json", 2); },
                     ErrorCode::kTooLarge, "more than 2 keys"));
}

}  // namespace
}  // namespace kinglet
