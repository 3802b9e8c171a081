// A folder's tokenizer files together, against AutoTokenizer: see tests/oracles/folder_tokenizers.py.
#include "text/tokenizer/import/tokenizer_compiler.h"

#include "base/json_value.h"
#include "format/hub_file.h"
#include "support/support.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {
namespace {

std::vector<std::byte> compiled_with(const Json& files) {
  const testing::TempFolder folder;
  for (const auto& file : files.items()) write_file(folder / file.key(), file.value().dump());
  return compile_folder_tokenizer(folder.path(), read_file(testing::data_path("tokenizer/qwen2.json"), 1_MB));
}

TEST(FolderTokenizer, GivesTheIdsOfAutoTokenizer) {
  const Json golden = format::read_object(testing::data_path("tokenizer/folders.json"));
  ASSERT_GT(golden["folders"].size(), 8U);
  for (const auto& folder : golden["folders"].items()) {
    const std::vector<std::byte> compiled = compiled_with(folder.value()["files"]);
    const Tokenizer tokenizer(compiled);
    for (std::size_t index = 0; index < golden["texts"].size(); ++index) {
      EXPECT_EQ(tokenizer.encode(golden["texts"][index].get<std::string>()),
                folder.value()["ids"][index].get<std::vector<Token>>())
          << folder.key();
    }
  }
}

TEST(FolderTokenizer, TheDecoderSaysWhichTokensAreSpecial) {
  const std::vector<std::byte> compiled = compiled_with(Json::parse(R"({"tokenizer_config.json": {
      "added_tokens_decoder": {"353": {"content": "<|im_end|>"}, "721": {"content": "<think>", "special": true}}}})"));
  EXPECT_FALSE(Tokenizer(compiled).is_special(353));
  EXPECT_TRUE(Tokenizer(compiled).is_special(721));
}

TEST(FolderTokenizer, NamesAMalformedEntry) {
  for (const auto& [decoder, words] : {std::pair("[]", "added_tokens_decoder must be an object"),
                                       {R"({"x": {"content": "a"}})", "must be a token id"},
                                       {R"({"7": {}})", "added_tokens_decoder.7 must be"},
                                       {R"({"7": {"content": "ab", "lstrip": 1}})", "7.lstrip must be"}}) {
    Json files;
    files["tokenizer_config.json"]["added_tokens_decoder"] = Json::parse(decoder);
    EXPECT_TRUE(testing::throws([&] { compiled_with(files); }, ErrorCode::kDamaged, words));
  }
}

}  // namespace
}  // namespace kinglet::text
