// JSON Schema constrained decoding: the byte matcher against a naive validator, and the token mask.
#include <fmt/ranges.h>

#include <numeric>
#include <random>

#include "base/json_value.h"
#include "support/schemas.h"
#include "support/support.h"
#include "text/chat/call_text.h"
#include "text/grammar/token_index.h"
#include "text/tokenizer/import/tokenizer_compiler.h"

namespace kinglet::text::grammar {
namespace {

using testing::fits_schema;
using testing::sample_schemas;
using testing::throws;

Matcher matcher_for(std::string_view schema) { return Matcher(compile(schema, {}, ToolChoice::kAuto)); }

bool accepts(std::string_view schema, std::string_view json) {
  Matcher matcher = matcher_for(schema);
  return matcher.accept(json) && matcher.may_end();
}

std::string allowed_bytes(Matcher& matcher) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    if (matcher.try_byte(static_cast<char>(byte))) bytes += static_cast<char>(byte);
    matcher.rewind_to(0);
  }
  return bytes;
}

// A random walk through the grammar. Half of its picks are among the rare bytes that open or close
// something. Returns "" if it does not end in time.
std::string random_walk(
    Matcher& matcher, std::mt19937& random, const std::function<void()>& at_each_byte = [] {}) {
  for (std::string text; text.size() < 400;) {
    at_each_byte();
    std::string bytes = allowed_bytes(matcher);
    if (matcher.may_end() && (bytes.empty() || random() % 4 == 0)) return text;
    if (bytes.empty()) fail(ErrorCode::kInternal, "nothing can follow {}", text);
    std::string marks = bytes;
    std::erase_if(marks,
                  [](char byte) { return std::string_view("\"\\]},.-eud").find(byte) == std::string::npos; });
    if (!marks.empty() && random() % 2 == 0) bytes = marks;
    text += bytes[random() % bytes.size()];
    EXPECT_TRUE(matcher.accept({&text.back(), 1}));
  }
  return "";
}

TEST(Schema, WhateverItAllowsCanBeFinishedAndIsValid) {
  std::mt19937 random(1);
  for (const std::string& schema : sample_schemas()) {
    int finished = 0;
    for (int attempt = 0; attempt < 100; ++attempt) {
      Matcher matcher = matcher_for(schema);
      const std::string json = random_walk(matcher, random);
      finished += json.empty() ? 0 : 1;
      ASSERT_TRUE(json.empty() || fits_schema(json, schema)) << json << " under " << schema;
    }
    EXPECT_GT(finished, 50) << schema;
  }
}

TEST(Schema, TakesWhatPrettyPrintersWrite) {
  const auto value =
      Json::parse(R"({"a": [1, -0.25, 6.022e+23, {"b": [], "c": {}}], "é😀\n": [true, null, "\"\\/"]})");
  for (const int indent : {-1, 2, 4}) {
    for (const bool escapes : {false, true})
      EXPECT_TRUE(accepts("{}", value.dump(indent, ' ', escapes))) << indent;
  }
  EXPECT_TRUE(accepts("{}", R"({"a": 1, "b": [ 2 ]})"));
  EXPECT_FALSE(accepts("{}", "[1,  2]"));
  EXPECT_FALSE(accepts("{}", "[\n\n\n1]"));
}

TEST(Schema, NumbersAreExactlyThoseBetweenTheBounds) {
  std::mt19937 random(2);
  for (int round = 0; round < 40; ++round) {
    const int low = static_cast<int>(random() % 2400) - 1300;
    const std::string schema =
        fmt::format(R"({{"type": "{}", "{}": {}, "{}": {}}})", round % 2 == 0 ? "number" : "integer",
                    round % 3 == 0 ? "exclusiveMinimum" : "minimum", low / 100.0,
                    round % 5 == 0 ? "exclusiveMaximum" : "maximum", (low + 200 + round * round) / 100.0);
    Matcher matcher = matcher_for(schema);
    for (int hundredths = low - 20; hundredths < low + 220 + round * round; ++hundredths) {
      const std::string number = fmt::format("{}", hundredths / 100.0);
      const bool taken = std::ranges::all_of(number, [&](char byte) { return matcher.try_byte(byte); });
      ASSERT_EQ(taken && matcher.may_end(), fits_schema(number, schema)) << number << " under " << schema;
      matcher.rewind_to(0);
    }
  }
}

TEST(Schema, CountsCharactersHoweverTheyAreWritten) {
  constexpr std::string_view kTwo = R"({"minLength": 2, "maxLength": 2})";
  for (const char* text : {R"("ab")", R"("é😀")", R"("\n\ud83d\ude00")"})
    EXPECT_TRUE(accepts(kTwo, text)) << text;
  for (const char* text : {R"("a")", R"("abc")", R"("a\ud83d")", R"("a\ude00")", "\"a\xC0\x80\"",
                           "\"a\xED\xA0\x80\"", "\"a\n\""})
    EXPECT_FALSE(accepts(kTwo, text)) << text;
}

TEST(Schema, KeysComeInAnyOrderWithinAWindow) {
  std::mt19937 random(3);
  for (const int count : {3, kMaxKeyWindow, 200}) {
    Json schema;
    std::vector<std::string> members;
    for (int index = 0; index < count; ++index) {
      const std::string key = fmt::format("k{}", index);
      schema["properties"][key] = Json::object();
      schema["required"].push_back(key);
      members.push_back(fmt::format("\"{}\":1", key));
    }
    const auto is_taken = [&] {
      return accepts(schema.dump(), fmt::format("{{{}}}", fmt::join(members, ",")));
    };
    for (int first = 0; first < count; first += kMaxKeyWindow)
      std::shuffle(members.begin() + first, members.begin() + std::min(first + kMaxKeyWindow, count), random);
    EXPECT_TRUE(is_taken()) << count;
    members.push_back(members[count - 2]);
    EXPECT_FALSE(is_taken()) << count;
    members.pop_back();
    members.erase(members.begin() + 1);
    EXPECT_FALSE(is_taken()) << count;
  }
}

TEST(Schema, OptionalKeysMayBeLeftOutAndNoneComesTwice) {
  constexpr std::string_view kSchema =
      R"({"properties": {"z": {}, "zz": {}, "m": {}, "a": {}}, "required": ["m"]})";
  for (const char* json : {R"({"m":1})", R"({"zz":1,"m":1})", R"({"z":1,"zz":1,"m":1,"a":1})"})
    EXPECT_TRUE(accepts(kSchema, json)) << json;
  for (const char* json :
       {"{}", R"({"a":1})", R"({"z":1})", R"({"m":1,"m":1})", R"({"m":1,})", R"({"m":1,"b":1})"})
    EXPECT_FALSE(accepts(kSchema, json)) << json;
}

TEST(Schema, StopsNestingAtTheLimitEvenWhereAlternativesMultiply) {
  Matcher matcher =
      matcher_for(R"({"anyOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}, "maxItems": 3}]})");
  ASSERT_TRUE(matcher.accept(std::string(kMaxJsonDepth, '[')));
  EXPECT_EQ(allowed_bytes(matcher), "\t\n ]");
  ASSERT_TRUE(matcher.accept(std::string(kMaxJsonDepth, ']')));
  EXPECT_TRUE(matcher.must_end());
}

TEST(Schema, ALongReplyNeverRunsOutOfRoom) {
  Matcher matcher =
      matcher_for(R"({"items": {"items": {"anyOf": [{"type": "integer"}, {"type": "number"}]}}})");
  ASSERT_TRUE(matcher.accept("["));
  for (int item = 0; item < 30'000; ++item) ASSERT_TRUE(matcher.accept("[1,2],"));
  EXPECT_TRUE(matcher.accept("[]]") && matcher.must_end());
}

TEST(Schema, RefusesByNameWhatItCannotEnforce) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"properties": {"a": {"pattern": "(a)\\1"}}})",
       R"("pattern" at #/properties/a is not supported: it has the escape \1)"},
      {R"({"patternProperties": {"\\bx": {}}})", R"("patternProperties" at #)"},
      {R"({"format": "regex"})", R"("format" at #)"},
      {R"({"type": "number", "not": {"const": 0}})", "forbids what fits #/not"},
      {R"({"Type": "string"})", "it is spelled type"},
      {R"({"uniqueItems": true, "items": {"type": "object"}})", "uniqueItems"},
      {R"({"minProperties": 2})", "minProperties"},
      {R"({"items": {"contains": {}}})", R"("contains" at #/items)"},
      {R"({"unevaluatedProperties": false})", "unevaluatedProperties"},
      {R"({"$ref": "other.json"})", "start with #"},
      {R"({"name": "x", "strict": true, "schema": {}})", "give the schema alone"},
      {R"({"type": "function", "function": {}})", "give the schema alone"}};
  for (const auto& test : cases)
    EXPECT_TRUE(throws([&] { matcher_for(test.first); }, ErrorCode::kUnsupported, test.second));
}

TEST(Schema, NamesWhatIsMalformedOrAllowsNothing) {
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "must be a schema"},
      {R"({"type": "text"})", "#/type must be one or more of"},
      {R"({"type": []})", "#/type"},
      {R"({"minItems": -1})", "#/minItems must be a whole number"},
      {R"({"exclusiveMinimum": true})", "must be a number"},
      {R"({"required": "a"})", "#/required must be a list"},
      {R"({"$ref": "#/$defs/gone"})", "#/$defs/gone"},
      {R"({"$ref": "#"})", "allows no value"},
      {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "allows no value"},
      {R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})", "allows no value"},
      {R"({"required": ["a"], "additionalProperties": false})", "allows no value"},
      {R"({"type": "string", "enum": [1]})", "allows no value"},
      {R"({"pattern": "^a{3}$", "maxLength": 2})", "allows no value"},
      {R"({"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 6})", "allows no value"},
      {R"({"items": {"enum": [1, 1.0, 2]}, "uniqueItems": true, "minItems": 3})", "allows no value"},
      {R"({"anyOf": [{"$ref": "#"}]})", "refers to itself"},
      {"false", "allows no value"}};
  for (const auto& test : cases)
    EXPECT_TRUE(throws([&] { matcher_for(test.first); }, ErrorCode::kInvalidArgument, test.second))
        << test.first;
  EXPECT_TRUE(throws([] { matcher_for("{"); }, ErrorCode::kDamaged, "the schema is not valid JSON"));
}

TEST(Schema, HasLimits) {
  Json wide = {{"anyOf", Json::array()}};
  for (int value = 0; value <= kMaxAlternatives; ++value) wide["anyOf"].push_back({{"minimum", value}});
  EXPECT_TRUE(throws([&] { matcher_for(wide.dump()); }, ErrorCode::kTooLarge, "256 alternatives"));
  EXPECT_TRUE(
      throws([] { matcher_for(std::string(kMaxSchemaBytes + 1, ' ')); }, ErrorCode::kTooLarge, "1,000,000"));
  EXPECT_TRUE(throws([] { matcher_for(std::string(100, '[')); }, ErrorCode::kTooLarge, "64 levels"));
}

TEST(Schema, RefusesWhatWouldBlowUp) {
  for (const char* pattern : {"^[ab]*a[ab]{30}$", "((a{999}){999}){999}", "^((){9999}){9999}$"})
    EXPECT_TRUE(throws([&] { matcher_for(Json{{"pattern", pattern}}.dump()); }, ErrorCode::kTooLarge,
                       "\"pattern\" at #"));
  Json doubling = {{"$ref", "#/$defs/0"}};
  for (int level = 0; level < 30; ++level) {
    const Json next = {{"$ref", fmt::format("#/$defs/{}", level + 1)}};
    doubling["$defs"][std::to_string(level)]["allOf"] = {next, next};
  }
  doubling["$defs"]["30"] = {{"type", "string"}};
  EXPECT_TRUE(throws([&] { matcher_for(doubling.dump()); }, ErrorCode::kTooLarge, "steps to compile"));
}

// The walks show that nothing invalid is allowed. These show that what is valid is.
TEST(Schema, AllowsWhatCombinedKeywordsAllow) {
  const std::tuple<const char*, std::vector<const char*>, const char*> cases[] = {
      {R"({"type": "integer", "nullable": true, "maximum": 3, "exclusiveMaximum": true})",
       {"2", "null"},
       "3"},
      {R"({"items": [{"const": 1}], "additionalItems": {"const": 2}})", {"[1,2,2]"}, "[1,1]"},
      {R"({"properties": {"a": {}, "b": {}}, "dependencies": {"a": ["b"]}})",
       {R"({"a":1,"b":1})", "{}"},
       R"({"a":1})"},
      {R"({"multipleOf": 0.01})", {"19.99", "-3", "0.5"}, "0.015"},
      {R"({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]})", {"12", "0"}, "18"},
      {R"({"enum": ["a", "bb"], "minLength": 2})", {R"("bb")"}, R"("a")"},
      {R"({"$ref": "#p", "required": ["x"], "$defs": {"p": {"$anchor": "p", "properties": {"x": {}, "y": {}}}}})",
       {R"({"x":1})", R"({"y":1,"x":2})"},
       R"({"y":1})"},
      {R"({"items": {"$id": "inner", "$ref": "#/$defs/n", "$defs": {"n": {"const": 1}}}, "$defs": {"n": {"const": 2}}})",
       {"[1]"},
       "[2]"},
      {R"({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]})", {"1", "3"}, "2"},
      {R"({"oneOf": [{"format": "date"}, {"format": "date-time"}], "type": "string"})",
       {R"("2024-02-29")", R"("2024-02-29T23:59:59.5+01:00")"},
       R"("2024")"},
      {R"({"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "k", "mapping": {"c": "#/$defs/Cat"}},
           "$defs": {"Cat": {"required": ["lives"]}, "Dog": {"required": ["barks"]}}})",
       {R"({"k":"c","lives":9})", R"({"k":"Dog","barks":1})"},
       R"({"k":"Dog","lives":9})"},
      {R"({"properties": {"a": {"enum": [1, 2]}, "b": {}}, "if": {"properties": {"a": {"const": 1}}, "required": ["a"]}, "then": {"required": ["b"]}})",
       {R"({"a":1,"b":0})", R"({"a":2})", "{}"},
       R"({"a":1})"},
      {R"({"items": {"type": "string"}, "uniqueItems": true})",
       {R"(["a","ab","","\"é"])"},
       R"(["é","b","é"])"},
      {R"({"items": {"items": {"type": "integer"}, "uniqueItems": true}})",
       {"[[1,10,-1],[1]]"},
       "[[10,1,10]]"},
      {R"({"patternProperties": {"^x": {"const": 1}}, "additionalProperties": {"const": 2}})",
       {R"({"xa":1,"ax":2})"},
       R"({"xa":2})"},
      {R"({"type": "string", "format": "password", "example": 1, "id": "x"})", {R"("any")"}, "1"}};
  for (const auto& [schema, valid, invalid] : cases) {
    for (const char* json : valid) EXPECT_TRUE(accepts(schema, json)) << json << " under " << schema;
    EXPECT_FALSE(accepts(schema, invalid)) << schema;
  }
}

TEST(Schema, KeepsToANumbersFormat) {
  EXPECT_TRUE(accepts(R"({"type": "integer", "format": "uint8"})", "255"));
  EXPECT_FALSE(accepts(R"({"type": "integer", "format": "uint8"})", "256"));
  EXPECT_TRUE(throws([] { matcher_for(R"({"const": 123456789012345678901234})"); }, ErrorCode::kUnsupported,
                     "64 bits"));
}

TEST(Schema, FollowsEscapedReferences) {
  EXPECT_TRUE(accepts(R"({"$defs": {"a<b>%": {"const": 7}}, "$ref": "#/$defs/a%3Cb%3E%"})", "7"));
}

// Each sample schema as an argument, and those that describe an object as all the arguments too.
std::vector<Tool> sample_tools() {
  std::vector<Tool> tools;
  for (const std::string& schema : sample_schemas()) {
    if (schema.starts_with(R"({"type":"object")") || schema == "{}") tools.push_back({"f", "", schema});
    if (schema.find("$ref") == std::string::npos)
      tools.push_back({"f", "", R"({"required": ["v"], "properties": {"v": )" + schema + "}}"});
  }
  return tools;
}

TEST(CallGrammar, AnyWalkReadsAsArgumentsThatFit) {
  std::mt19937 random(5);
  for (const CallFormat& format : kCallFormats) {
    int finished = 0;
    for (const Tool& tool : sample_tools()) {
      const Grammar grammar = compile("", {&tool, 1}, ToolChoice::kAuto, "f", format);
      for (int attempt = 0; attempt < 6; ++attempt) {
        // A random walk would never finish a long delimiter, so it is given whole at times.
        Matcher matcher(grammar);
        ASSERT_TRUE(matcher.accept(format.opener));
        const std::string_view ends[] = {
            format.quote, "\n</parameter>", "'", "\"", "]", "}", ")", ":", "=", ">", ","};
        std::string text;
        while (!matcher.must_end() && text.size() < 600) {
          std::string piece(ends[random() % std::size(ends)]);
          const bool fits =
              !piece.empty() && std::ranges::all_of(piece, [&](char byte) { return matcher.try_byte(byte); });
          matcher.rewind_to(0);
          if (!fits) {
            const std::string bytes = allowed_bytes(matcher);
            ASSERT_FALSE(bytes.empty()) << text;
            piece = bytes.substr(random() % bytes.size(), 1);
          }
          ASSERT_TRUE(matcher.accept(piece));
          text += piece;
        }
        if (!matcher.must_end()) continue;
        ++finished;
        const std::vector<ToolCall> calls = read_calls(text, format, {&tool, 1});
        ASSERT_EQ(calls.size(), 1) << text;
        EXPECT_TRUE(fits_schema(calls[0].arguments, tool.parameters)) << text << " as " << calls[0].arguments;
      }
    }
    EXPECT_GT(finished, 60) << format.opener;
  }
}

TEST(TokenIndex, AllowsWhatTheMatcherTakes) {
  const std::vector<std::byte> compiled =
      compile_tokenizer(read_tokenizer_json(read_file(testing::data_path("tokenizer/qwen2.json"), 1_MB)));
  const Tokenizer tokenizer(compiled);
  const TokenIndex index(tokenizer, tokenizer.size() + 3);
  std::vector<std::uint8_t> allowed(tokenizer.size() + 3);
  std::mt19937 random(3);
  const Tool tool = {"f"};
  const std::string gbnf = R"(root ::= "'" [^'\x7F]* "'" tail{2} | [^e]{3}
tail ::= [a-z]+ " ")";
  for (const std::string& schema :
       {sample_schemas()[0], sample_schemas()[1], std::string("{}"), std::string(), gbnf,
        std::string(R"({"pattern": "^t"})"),
        std::string(R"({"anyOf": [{"type": "string", "maxLength": 1}, {"const": "the thing"}]})"),
        std::string(R"({"items": {"type": "string", "maxLength": 1}, "uniqueItems": true})")}) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      Matcher matcher(schema == gbnf ? compile_gbnf(gbnf) : compile(schema, {&tool, 1}, ToolChoice::kAuto));
      if (schema == gbnf && attempt > 0) matcher.accept("'");
      random_walk(matcher, random, [&] {
        index.mark_allowed(matcher, allowed);
        for (Token token = 0; token < std::ssize(allowed); ++token) {
          const std::string_view bytes = tokenizer.is_special(token) ? "" : tokenizer.bytes(token);
          const bool taken = std::ranges::all_of(bytes, [&](char byte) { return matcher.try_byte(byte); });
          matcher.rewind_to(0);
          ASSERT_EQ(allowed[token] == 1, taken && !bytes.empty()) << bytes << " under " << schema;
        }
      });
    }
  }
}

}  // namespace
}  // namespace kinglet::text::grammar
