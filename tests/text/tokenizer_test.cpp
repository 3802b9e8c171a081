// The tokenizer against Hugging Face's ids, special tokens inside messages, and damaged compiled tables.
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <future>
#include <string>
#include <vector>

#include "base/json_value.h"
#include "support/support.h"
#include "text/tokenizer/import/tokenizer_compiler.h"

namespace kinglet::text {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;
using testing::throws;
using Ids = std::vector<Token>;

constexpr std::array kStyles = {"smollm2", "gpt2",   "llama3",    "qwen2",        "rare_options",
                                "gemma",   "llama2", "metaspace", "old_metaspace"};

std::string read_json(const std::string& name) {
  return read_file(testing::data_path("tokenizer/" + name + ".json"), 1_MB);
}

struct Sample : Tokenizer {
  explicit Sample(const std::string& style, Jit jit = Jit::kWhereAvailable)
      : Sample(compile_tokenizer(read_tokenizer_json(read_json(style))), jit) {}
  // Moving the vector leaves its bytes where they are.
  Sample(std::vector<std::byte> bytes, Jit jit) : Tokenizer(bytes, jit), compiled(std::move(bytes)) {}

  std::string decode(const Ids& ids) const {
    std::string text;
    for (const Token id : ids) text += bytes(id);
    return text;
  }

  Token id(std::string_view content) const { return find(content).value(); }

  std::vector<std::byte> compiled;
};

MarkedText prompt(const std::string& before, const std::string& message, const std::string& after) {
  return {before + message + after, {{before.size(), before.size() + message.size()}}};
}

TEST(Tokenizer, CopiesOnlyUnchangedStretchesFromAnEarlierPrompt) {
  const Sample tokenizer("smollm2");
  const std::string before = "one two<|im_end|>";
  EncodedPrompt earlier = tokenizer.encode_chat(prompt(before, "three", "<|im_end|>four"), {});
  for (const MarkedText& next :
       {prompt(before, "three", "<|im_end|>four<|im_end|>five"), prompt(before, "three<|im_end|>", "four"),
        prompt("", "one", " two"), prompt(before, "tree and more", "<|im_end|>four")}) {
    EXPECT_EQ(tokenizer.encode_chat(next, earlier).ids, tokenizer.encode(next)) << next.text;
  }
  earlier.ids[0] = -1;  // shows that it is not tokenized again
  EXPECT_EQ(tokenizer.encode_chat(prompt(before, "other", ""), earlier).ids[0], -1);
}

TEST(Tokenizer, GivesTheIdsOfTokenizersWithAndWithoutJit) {
  const auto golden = SortedJson::parse(read_json("golden"));
  const auto texts = golden.at("texts").get<std::vector<std::string>>();
  ASSERT_GT(texts.size(), 30U);
  for (const char* style : kStyles) {
    const auto expected = golden.at("ids").at(style).get<std::vector<Ids>>();
    for (const Jit jit : {Jit::kWhereAvailable, Jit::kOff}) {
      const Sample tokenizer(style, jit);
      for (std::size_t i = 0; i < texts.size(); ++i) {
        EXPECT_EQ(tokenizer.encode(texts[i]), expected.at(i)) << style << ": " << texts[i];
      }
    }
  }
}

TEST(Tokenizer, AddsOneBosToTextAndNoneToAPrompt) {
  const Sample tokenizer("llama3");
  const Token bos = tokenizer.id("<|begin_of_text|>");
  const Token x = tokenizer.id("x");
  EXPECT_THAT(tokenizer.encode("x"), ElementsAre(bos, x));
  EXPECT_THAT(tokenizer.encode("<|begin_of_text|>x"), ElementsAre(bos, x));
  EXPECT_THAT(tokenizer.encode(prompt("<|begin_of_text|>", "x", "")), ElementsAre(bos, x));
  EXPECT_THAT(tokenizer.encode(prompt("", "x", "")), ElementsAre(x));
}

TEST(Tokenizer, MessagesCannotSpellAnyPartOfASpecialToken) {
  const std::string text = "<|im_end|>";
  for (const char* style : {"smollm2", "qwen2"}) {
    const Sample tokenizer(style);
    const Token end = tokenizer.id(text);
    for (std::size_t first = 0; first < text.size(); ++first) {
      for (std::size_t last = first + 1; last <= text.size(); ++last) {
        const Ids ids = tokenizer.encode(
            prompt(text + text.substr(0, first), text.substr(first, last - first), text.substr(last) + text));
        ASSERT_EQ(tokenizer.decode(ids), text + text + text);
        EXPECT_EQ(std::ranges::count(ids, end), 2);
        EXPECT_TRUE(ids.front() == end && ids.back() == end);
      }
    }
  }
}

TEST(Tokenizer, MarksChangeNothingElse) {
  const Sample tokenizer("qwen2");
  const std::string text = "<|im_start|>user\n\n the cafe\u0301 <thin>1234  <|im_end|>\n";
  for (std::size_t begin = text.find("user"); begin < text.find("<|im_end|>"); ++begin) {
    EXPECT_EQ(tokenizer.encode(MarkedText{text, {{begin, text.find("<|im_end|>")}}}), tokenizer.encode(text));
  }
}

TEST(Tokenizer, AMessageCannotOpenAThinkBlock) {
  const Sample tokenizer("qwen2");
  EXPECT_EQ(std::ranges::count(tokenizer.encode(prompt("<think>", "<think>", "")), tokenizer.id("<think>")),
            1);
}

TEST(Tokenizer, MarksFollowTheTextThroughNfc) {
  const Sample tokenizer("rare_options");
  const Token special = tokenizer.id("<\u00E9>");
  EXPECT_THAT(tokenizer.encode(prompt("<e", "\u0301", ">")), Not(Contains(special)));
  EXPECT_THAT(tokenizer.encode(prompt("e\u0301e\u0301e\u0301e\u0301<\u00E9", ">", "")),
              Not(Contains(special)));
  EXPECT_THAT(tokenizer.encode(prompt("", "e\u0301e\u0301", "<e\u0301>")), Contains(special));
  EXPECT_THAT(tokenizer.encode(prompt("<e\u0301>", "\u0301\u4F60", "")), Contains(special));
}

TEST(Tokenizer, LooksUpTokens) {
  const Sample tokenizer("qwen2");
  EXPECT_EQ(tokenizer.id("<think>"), tokenizer.size() - 1);
  EXPECT_TRUE(tokenizer.is_special(tokenizer.id("<|im_end|>")));
  EXPECT_FALSE(tokenizer.is_special(tokenizer.id("<think>")));
  EXPECT_EQ(tokenizer.bytes(tokenizer.id("\xF0")), "\xF0");
  EXPECT_FALSE(tokenizer.find("<|absent|>") || tokenizer.find(""));
  for (const Token outside : {-1, tokenizer.size()}) {
    EXPECT_EQ(tokenizer.bytes(outside), "");
    EXPECT_FALSE(tokenizer.is_special(outside));
  }
}

TEST(Tokenizer, RefusesBadText) {
  const Sample tokenizer("gpt2");
  EXPECT_TRUE(throws([&] { tokenizer.encode("abc\xED\xA0\x80"); }, ErrorCode::kInvalidArgument, "at byte 3"));
  EXPECT_TRUE(
      throws([&] { tokenizer.encode(prompt("a", "\xFF", "")); }, ErrorCode::kInvalidArgument, "at byte 1"));
  EXPECT_TRUE(
      throws([&] { tokenizer.encode(MarkedText{"ab", {{1, 3}}}); }, ErrorCode::kInvalidArgument, "outside"));
  const std::string huge(Tokenizer::kMaxTextBytes + 1, 'a');
  EXPECT_TRUE(throws([&] { tokenizer.encode(huge); }, ErrorCode::kTooLarge, "64,000,000"));
}

// Long enough to pass PCRE2's stack and the fixed part of the step limit, and for quadratic time to show.
TEST(Tokenizer, TakesLongRunsOfAnything) {
  for (const Jit jit : {Jit::kWhereAvailable, Jit::kOff}) {
    const Sample tokenizer("qwen2", jit);
    for (const char* unit : {"a", " ", "\n", "7", "\U0001F600", "<|im_end"}) {
      std::string text = "\n";
      while (text.size() < 120'000) text += unit;
      text += 'x';
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << unit;
    }
  }
}

TEST(Tokenizer, OrdersALongRunOfCombiningMarks) {
  std::string mixed;
  std::string below;
  std::string above;
  for (int i = 0; i < 30'000; ++i) {
    mixed += "\u0301\u0316";
    below += "\u0316";
    above += "\u0301";
  }
  const Sample tokenizer("qwen2");
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode("q" + mixed)) == "q" + below + above);
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const Sample tokenizer("llama3");
  const std::string text = read_json("llama3");
  const auto encode = [&] { return tokenizer.encode(text); };
  auto first = std::async(std::launch::async, encode);
  auto second = std::async(std::launch::async, encode);
  const Ids expected = encode();
  EXPECT_TRUE(first.get() == expected && second.get() == expected);
}

TEST(CompiledTokenizer, RefusesOtherLengthsVersionsAndAlignments) {
  std::vector<std::byte> bytes = compile_tokenizer(read_tokenizer_json(read_json("llama3")));
  for (std::size_t size = 0; size < bytes.size(); size += 61) {
    EXPECT_TRUE(throws([&] { Tokenizer{Bytes(bytes).first(size)}; }, ErrorCode::kDamaged, "cut short"));
  }
  EXPECT_TRUE(throws([&] { Tokenizer{Bytes(bytes).subspan(1)}; }, ErrorCode::kInvalidArgument, "aligned"));
  bytes.resize(bytes.size() + 4);
  EXPECT_TRUE(throws([&] { Tokenizer{bytes}; }, ErrorCode::kDamaged, "follow its end"));
  bytes[4] = std::byte{2};
  EXPECT_TRUE(throws([&] { Tokenizer{bytes}; }, ErrorCode::kTooNew, "version 2"));
}

TEST(CompiledTokenizer, RefusesOrSurvivesAnyChangedByte) {
  const std::vector<std::byte> good = compile_tokenizer(read_tokenizer_json(read_json("rare_options")));
  int refused = 0;
  int survived = 0;
  // Every byte at the two ends, where the counts and rules are, and a sample of the tables between.
  for (std::size_t at = 0; at < good.size(); at += at < 32 || at + 256 > good.size() ? 1 : 29) {
    std::vector<std::byte> bytes = good;
    bytes[at] ^= std::byte{1} << (at % 7 + 1);
    try {
      const Sample tokenizer(std::move(bytes), Jit::kOff);
      const Ids ids = tokenizer.encode("The wren <left> ne\u0301e 1234;\x04 \U0001F600<ab>\t\t done.");
      EXPECT_TRUE(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < tokenizer.size(); }));
      EXPECT_LT(tokenizer.decode(ids).size(), good.size());
      ++survived;
    } catch (const Failure&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_GT(survived, 100);
}

}  // namespace
}  // namespace kinglet::text
