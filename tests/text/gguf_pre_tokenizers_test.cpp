// The pre-tokenizers that GGUF files select by name.
#include "text/tokenizer/import/gguf_pre_tokenizers.h"

#include "support/support.h"
#include "text/tokenizer/import/tokenizer_compiler.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace kinglet::text {
namespace {

// Returns the text with "|" after each word.
std::string split_by(std::string_view name, std::string_view text) {
  TokenizerSpec spec;
  spec.vocabulary = {{"a", 0}};
  spec.steps = find_gguf_pre_tokenizer(name).value().steps;
  const std::vector<std::byte> compiled = compile_tokenizer(spec);
  Regex::Scratch scratch;
  std::string words;
  PreTokenizer(read_tables(compiled), Jit::kOff).split(text, true, scratch, [&](std::string_view word) {
    words.append(word).append("|");
  });
  return words;
}

// The expected words are those of Hugging Face's tokenizers with each family's published patterns.
TEST(GgufPreTokenizers, SplitAsTheirFamiliesDo) {
  constexpr std::string_view kText = "I'LL pay myBill 12345 \u4F60\u597De\u0301!/\n\n  ok  ";
  const std::pair<const char*, const char*> families[] = {
      {"llama-bpe", "I|'LL| pay| myBill| |123|45| \u4F60\u597De|\u0301!/\n\n| | ok|  |"},
      {"dbrx", "I|'LL| pay| myBill| |123|45| \u4F60\u597De|\u0301!/\n\n| | ok|  |"},
      {"deepseek-r1-qwen", "I|'LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De|\u0301!/\n\n| | ok|  |"},
      {"laguna", "I|'LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De|\u0301!/|\n\n| | ok|  |"},
      {"qwen35", "I|'LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De\u0301|!/\n\n| | ok|  |"},
      {"seed-coder", "I|'LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De|\u0301!/|\n\n| | ok|  |"},
      {"minicpm5", "I|'LL| pay| myBill| |123|45| \u4F60\u597De|\u0301!/\n\n| | ok|  |"},
      {"jais-2", "I|'LL| pay| myBill| |123|45| \u4F60\u597De|\u0301!/\n\n| | ok|  |"},
      {"exaone-moe", "I|'LL| pay myBill| |1|2|3|4|5| \u4F60\u597De\u0301|!/\n|\n| | ok|  |"},
      {"gpt-2", "I|'|LL| pay| myBill| 12345| \u4F60\u597De|\u0301!/|\n\n | ok|  |"},
      {"olmo", "I|'|LL| pay| myBill| 12345| \u4F60\u597De|\u0301!/|\n\n | ok|  |"},
      {"starcoder", "I|'|LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De|\u0301!/|\n\n | ok|  |"},
      {"falcon", "I|'|LL| pay| myBill| |123|45| \u4F60\u597De|\u0301|!/|\n\n | ok|  |"},
      {"default", "I|'|LL| pay| myBill| |123|45| \u4F60\u597De|\u0301|!/|\n\n | ok|  |"},
      {"chameleon", "I|'|LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De|\u0301|!|/|\n|\n|  |ok|  |"},
      {"bloom", "I'LL| pay| myBill| 12345| \u4F60\u597De\u0301|!|/|\n\n | ok|  |"},
      {"viking", "I'LL| pay| myBill| |1|2|3|4|5| \u4F60\u597De\u0301|!|/|\n\n | ok|  |"},
      {"tekken", "I|'LL| pay| my|Bill| |1|2|3|4|5| \u4F60\u597De\u0301|!/\n\n| | ok|  |"},
      {"gpt-4o", "I'LL| pay| my|Bill| |123|45| \u4F60\u597De\u0301|!/\n\n| | ok|  |"},
      {"granite-embed-multi-97m", "I'LL| pay| my|Bill| |123|45| \u4F60\u597De\u0301|!/\n\n| | ok|  |"},
      {"youtu", "I'LL| pay| my|Bill| |1|2|3|4|5| |\u4F60\u597D|e\u0301|!/\n\n| | ok|  |"},
      {"deepseek-llm", "I|'|LL| pay| myBill| |12345| |\u4F60\u597D|e|\u0301|!/|\n|\n| | ok|  |"},
      {"deepseek-coder", "I|'|LL| pay| myBill| |1|2|3|4|5| |\u4F60\u597D|e|\u0301|!/|\n|\n| | ok|  |"},
      {"deepseek-v3", "I|'LL| pay| myBill| |123|45| |\u4F60\u597D|e\u0301|!/\n\n| | ok|  |"},
  };
  for (const auto& [name, words] : families) EXPECT_EQ(split_by(name, kText), words) << name;
}

TEST(GgufPreTokenizers, AreFoundByTheirWholeName) {
  EXPECT_TRUE(find_gguf_pre_tokenizer("deepseek-r1-qwen").value().nfc);
  EXPECT_TRUE(find_gguf_pre_tokenizer("falcon3").value().adds_bos);
  for (const char* name : {"", "qwen", "qwen2 deepseek-r1-qwen", "kimi-k2"})
    EXPECT_FALSE(find_gguf_pre_tokenizer(name)) << name;
}

}  // namespace
}  // namespace kinglet::text
