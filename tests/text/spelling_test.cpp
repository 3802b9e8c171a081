// The spelling check must never exclude the tokenizer's own spelling of a forced text, in any style.
#include "text/grammar/spelling.h"

#include "support/support.h"
#include "text/tokenizer/import/tokenizer_compiler.h"

namespace kinglet::text::grammar {
namespace {

TEST(SpellingCheck, AllowsEachTokenizersOwnSpellingAndNotEveryOther) {
  for (const std::string style : {"smollm2", "gpt2", "llama3", "qwen2", "gemma", "llama2", "metaspace"}) {
    const std::vector<std::byte> compiled = compile_tokenizer(
        read_tokenizer_json(read_file(testing::data_path("tokenizer/" + style + ".json"), 1_MB)));
    const Tokenizer tokenizer(compiled);
    const TokenIndex index(tokenizer, tokenizer.size());
    SpellingCheck check(tokenizer);
    int odd = 0;
    for (const char* text : {"the other thing", "Nothing interesting, then: there are 12 of them",
                             "naïve café", "don't stop_here camelCase", "привет 世界"}) {
      const std::vector<Token> tokens = tokenizer.encode(text);
      std::string forced;
      for (const Token token : tokens) forced += tokenizer.bytes(token);
      Matcher matcher(compile_gbnf("root ::= \"" + forced + '"'));
      for (const Token own : tokens) {
        if (tokenizer.bytes(own).empty()) continue;
        EXPECT_FALSE(check.is_odd(index, matcher, own))
            << style << ": " << tokenizer.bytes(own) << " in " << text;
        for (Token other = 0; other < tokenizer.size(); ++other)
          odd += check.is_odd(index, matcher, other) ? 1 : 0;
        ASSERT_TRUE(matcher.accept(tokenizer.bytes(own))) << style << ": " << forced;
      }
    }
    EXPECT_GT(odd, 0) << style;
  }
}

}  // namespace
}  // namespace kinglet::text::grammar
