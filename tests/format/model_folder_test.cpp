// Reading a Hugging Face folder's config, tokenizer, chat template and special tokens as transformers does.
#include "format/model_folder.h"

#include "format/hub_file.h"
#include "support/support.h"

namespace kinglet::format {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

class ModelFolderFiles : public ::testing::Test {
 protected:
  ModelFolderFiles() {
    put("config.json", "{}");
    put("tokenizer.json", R"({"model":{}})");
  }

  void put(std::string_view name, std::string_view content) const { write_file(folder_ / name, content); }
  ModelFolder read() const { return read_model_folder(folder_.path()); }

  ::testing::AssertionResult refused(const std::string& words, ErrorCode code = ErrorCode::kDamaged) const {
    return testing::throws([&] { read(); }, code, words);
  }

  testing::TempFolder folder_;
};

TEST_F(ModelFolderFiles, NeedsOnlyAConfigAndATokenizer) {
  const ModelFolder model = read();
  EXPECT_EQ(model.config, "{}");
  EXPECT_EQ(model.tokenizer, R"({"model":{}})");
  EXPECT_FALSE(model.chat_template);
  EXPECT_THAT(model.special_tokens, IsEmpty());
  EXPECT_THAT(model.end_tokens, IsEmpty());
}

TEST_F(ModelFolderFiles, NamesWhatIsMissing) {
  fs::remove(folder_ / "tokenizer.json");
  EXPECT_TRUE(refused("has no tokenizer.json", ErrorCode::kNotFound));
  put("tokenizer.model", "x");
  EXPECT_TRUE(refused("has tokenizer.model but no tokenizer.json. Convert it", ErrorCode::kUnsupported));
  fs::remove(folder_ / "config.json");
  EXPECT_TRUE(refused("has no config.json", ErrorCode::kNotFound));
}

TEST_F(ModelFolderFiles, ReportsADanglingLink) {
  fs::create_symlink(folder_ / "lost", folder_ / "generation_config.json");
  EXPECT_TRUE(refused("generation_config.json", ErrorCode::kNotFound));
}

TEST_F(ModelFolderFiles, NamesEachDamagedFile) {
  for (const std::string name : {"config.json", "tokenizer.json", "generation_config.json",
                                 "tokenizer_config.json", "special_tokens_map.json", "chat_template.json"}) {
    put(name, R"({"a":1)");
    EXPECT_TRUE(refused("/" + name + " is not valid JSON"));
    put(name, "");
    EXPECT_TRUE(refused("/" + name + " is empty"));
    put(name, std::string("{}\0\0", 4));
    EXPECT_TRUE(refused("/" + name + " holds NUL bytes"));
    put(name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    EXPECT_TRUE(refused("/" + name + " is a Git LFS pointer"));
    put(name, " []");
    EXPECT_TRUE(refused("/" + name));
    EXPECT_TRUE(refused("a JSON object"));
    put(name, "{}");
  }
}

TEST_F(ModelFolderFiles, LimitsTheSizes) {
  for (const auto& [name, limit] :
       {std::pair("chat_template.jinja", kMaxTemplateFileBytes),
        std::pair("tokenizer.json", kMaxTokenizerBytes), std::pair("config.json", kMaxJsonFileBytes)}) {
    put(name, "{}");
    fs::resize_file(folder_ / name, limit + 1);
    EXPECT_TRUE(refused(std::string(name) + " is longer than the limit", ErrorCode::kTooLarge));
  }
}

TEST_F(ModelFolderFiles, TakesAVocabularyOfManyKeys) {
  std::string text = R"({"":0)";
  for (int id = 0; id <= kMaxJsonKeys; ++id) text += fmt::format(R"(,"{0}":{0})", id);
  put("tokenizer.json", text + "}");
  EXPECT_EQ(read().tokenizer.size(), text.size() + 1);
}

TEST_F(ModelFolderFiles, IgnoresByteOrderMarksAndLineEnds) {
  put("config.json", "\xEF\xBB\xBF{\r\n}\r\n");
  put("tokenizer.json", "\xEF\xBB\xBF\r\n{\"\\r\\n\":1}");
  put("chat_template.jinja", "\xEF\xBB\xBF{{ x }}\r\n\r\ny\rz\r");
  const ModelFolder model = read();
  EXPECT_EQ(model.config, "{\n}\n");
  EXPECT_EQ(model.tokenizer, "\n{\"\\r\\n\":1}");
  EXPECT_EQ(model.chat_template, "{{ x }}\n\ny\nz\n");
}

TEST_F(ModelFolderFiles, ChoosesTheTemplateThatTransformersWould) {
  put("chat_template.json", R"({"chat_template":"processor"})");
  put("tokenizer_config.json", R"({"chat_template":null})");
  EXPECT_EQ(read().chat_template, "processor");
  put("tokenizer_config.json", R"({"chat_template":"config"})");
  EXPECT_EQ(read().chat_template, "config");
  put("chat_template.jinja", "file");
  EXPECT_EQ(read().chat_template, "file");
}

TEST_F(ModelFolderFiles, TakesTheDefaultOfNamedTemplates) {
  put("tokenizer_config.json", R"({"chat_template":[{"name":"tool_use","template":"a"},
      {"name":"default","template":"b"},{"name":"rag","template":"c"}]})");
  EXPECT_EQ(read().chat_template, "b");
  put("tokenizer_config.json", R"({"chat_template":[{"name":"tool_use","template":"a"}]})");
  EXPECT_FALSE(read().chat_template);
}

TEST_F(ModelFolderFiles, CollectsSpecialTokensInEachSpelling) {
  put("tokenizer_config.json", R"({"bos_token":"<s>","eos_token":{"__type":"AddedToken","content":"</s>"},
      "unk_token":null,"add_bos_token":true,"image_token":"<i>","additional_special_tokens":["<x>"],
      "extra_special_tokens":{"boi_token":"<b>"}})");
  EXPECT_THAT(read().special_tokens, ElementsAre(Pair("boi_token", "<b>"), Pair("bos_token", "<s>"),
                                                 Pair("eos_token", "</s>"), Pair("image_token", "<i>")));
}

TEST_F(ModelFolderFiles, LetsTheTokenMapWinOnlyInOlderFolders) {
  put("special_tokens_map.json", R"({"bos_token":{"content":"map"},"pad_token":"pad"})");
  put("tokenizer_config.json", R"({"bos_token":"config","eos_token":"end"})");
  EXPECT_THAT(read().special_tokens,
              ElementsAre(Pair("bos_token", "map"), Pair("eos_token", "end"), Pair("pad_token", "pad")));
  put("tokenizer_config.json", R"({"bos_token":"config","added_tokens_decoder":{}})");
  EXPECT_THAT(read().special_tokens, ElementsAre(Pair("bos_token", "config")));
}

TEST_F(ModelFolderFiles, UnitesTheEndTokens) {
  put("config.json", R"({"eos_token_id":7})");
  put("generation_config.json", R"({"eos_token_id":[9,7,0]})");
  EXPECT_THAT(read().end_tokens, ElementsAre(0, 7, 9));
  put("config.json", R"({"eos_token_id":[3,4]})");
  put("generation_config.json", R"({"eos_token_id":null})");
  EXPECT_THAT(read().end_tokens, ElementsAre(3, 4));
}

TEST_F(ModelFolderFiles, RefusesFieldsOfTheWrongType) {
  for (const char* value : {"3", R"({"default":"a"})", R"(["a"])", R"([{"name":"default","template":1}])"}) {
    put("tokenizer_config.json", fmt::format(R"({{"chat_template":{}}})", value));
    EXPECT_TRUE(refused("chat_template must be")) << value;
  }
  for (const char* value : {"1", "true", R"(["<s>"])", "{}", R"({"content":1})"}) {
    put("tokenizer_config.json", fmt::format(R"({{"bos_token":{}}})", value));
    EXPECT_TRUE(refused(R"(tokenizer_config.json: "bos_token" must be a string)")) << value;
  }
  for (const char* value : {R"("2")", "2.5", "-1", "2147483648", "[1,null]", "[[1]]", "{}", "true"}) {
    put("generation_config.json", fmt::format(R"({{"eos_token_id":{}}})", value));
    EXPECT_TRUE(refused("generation_config.json: eos_token_id must be")) << value;
  }
}

}  // namespace
}  // namespace kinglet::format
