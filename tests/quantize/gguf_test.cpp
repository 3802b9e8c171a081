// GGUF import, against files that the gguf package wrote: see tests/oracles/gguf_files.py.
#include "base/json_value.h"
#include "format/gguf/file.h"
#include "format/hub_file.h"
#include "quantize/calibration/calibration_text.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/engine.h"
#include "runtime/transcript.h"
#include "support/numbers.h"
#include "train/corpus.h"

namespace kinglet::testing {
namespace {

using format::gguf::File;
using namespace std::string_literals;

std::filesystem::path gguf_path(const std::string& name) { return data_path("gguf/" + name + ".gguf"); }

class Gguf : public ::testing::Test {
 protected:
  Result<void> packed(const std::filesystem::path& path) const {
    return pack(path, folder_ / "out", {.bits = "f32"});
  }

  Model opened(const std::string& name) const {
    unwrap(packed(gguf_path(name)));
    return output();
  }

  Model output() const { return unwrap(Model::open(folder_ / "out")); }

  std::filesystem::path edited(const std::string& name, const std::function<void(std::string&)>& edit) const {
    std::string bytes = read_file(gguf_path(name), 1_MB);
    edit(bytes);
    write_file(folder_ / "edited.gguf", bytes);
    return folder_ / "edited.gguf";
  }

  // Overwrites the bytes that lie `offset` after the first `mark`'s start.
  std::filesystem::path with(const std::string& name, std::string_view mark, std::size_t offset,
                             std::string_view text) const {
    return edited(name,
                  [&](std::string& bytes) { bytes.replace(bytes.find(mark) + offset, text.size(), text); });
  }

 private:
  TempFolder folder_;
};

TEST_F(Gguf, DecodesEachTypeFromAnyElement) {
  const File file(gguf_path("blocks"));
  ASSERT_EQ(file.tensors().size(), 28U);
  for (const auto& [name, tensor] : file.tensors()) {
    if (name.ends_with(".floats")) continue;
    EXPECT_EQ(tensor.type->name, name);
    for (const auto& [first, count] : {std::pair(0, 512), {255, 2}, {37, 400}}) {
      std::vector<float> decoded(count);
      std::vector<float> expected(count);
      file.read(name, first, decoded);
      file.read(name + ".floats", first, expected);
      EXPECT_EQ(decoded, expected) << name;
    }
  }
}

TEST_F(Gguf, GivesTheLogitsAndIdsOfTheFolderThatItCameFrom) {
  const Json texts = format::read_object(data_path("tokenizer/golden.json"))["texts"];
  for (const char* name : {"ragged", "qwen2", "qwen3", "smollm3", "gemma3", "lfm2", "lfm3", "phi3",
                           "ministral3", "qwen3_5", "granite", "granite_h", "gemma4", "lfm2_moe"}) {
    SCOPED_TRACE(name);
    const Model model = opened(name);
    const Model original = open_model(name, "f32");
    EXPECT_LT(
        relative_error(logits_after(model, random_tokens(90)), logits_after(original, random_tokens(90))),
        1e-5);
    // A_log is stored as its exponential, which does not give back every bit.
    if (!runtime::Access::engine(model)->graph().has_recurrent_layers()) {
      EXPECT_EQ(model.info().checkpoint, original.info().checkpoint);
    }
    EXPECT_THAT(model.info().end_tokens, ::testing::IsSupersetOf(original.info().end_tokens));
    for (const std::string text : texts) {
      // That model's merges happen to form the turn markers, which in a GGUF file are always special.
      if (name == "ragged"s && text.find("<|im_") != std::string::npos) continue;
      EXPECT_EQ(unwrap(model.tokenize(text)), unwrap(original.tokenize(text))) << text;
    }
    if (std::string_view(name).starts_with("gemma")) continue;  // only their GGUF files' chats have a BOS
    Chat chat = unwrap(Chat::create(model));
    Chat other = unwrap(Chat::create(original));
    EXPECT_EQ(tokens_of(chat.send("Hello", kBrief)), tokens_of(other.send("Hello", kBrief)));
  }
}

TEST_F(Gguf, TurnMarkersStaySpecialWhateverTypeTheFileGivesThem) {
  const Token end = open_model("qwen3", "f32").info().end_tokens[0];
  const std::string_view key = "tokenizer.ggml.token_type";
  unwrap(packed(with("qwen3", key, key.size() + 16 + 4 * end, "\1")));
  const Model model = output();
  EXPECT_EQ(unwrap(model.tokenize("<|im_end|>")), Tokens{end});
  EXPECT_TRUE(runtime::Access::engine(model)->tokenizer().is_special(end));
}

TEST_F(Gguf, ItsSamplingSettingsAreTheModelsDefaults) {
  const auto entry = [](const std::string& key, char type, std::string_view value) {
    return static_cast<char>(key.size()) + std::string(7, '\0') + key + type + "\0\0\0"s + std::string(value);
  };
  unwrap(packed(edited("qwen3", [&](std::string& bytes) {
    bytes[16] += 3;  // the count of keys
    // The last entry keeps the tensors aligned.
    bytes.insert(24, entry("general.sampling.temp", 6, "\0\0\x80\x3E"s) +
                         entry("general.sampling.top_k", 5, "\7\0\0\0"s) + entry("x.pad", 5, "\0\0\0\0"s));
  })));
  EXPECT_EQ(output().info().sampling, (Sampling{.temperature = 0.25F, .top_k = 7}));
}

// gemma3's template leaves the BOS out, and ragged's writes it.
TEST_F(Gguf, AChatStartsWithExactlyOneBos) {
  const std::vector<Message> chat = {{"user", "Hello"}, {"assistant", "Hi"}};
  const auto prompt_of = [&](const Model& model) {
    return runtime::Transcript(*runtime::Access::engine(model))
        .encode(0, chat, runtime::Transcript::Ending::kClosed)
        .ids;
  };
  EXPECT_EQ(prompt_of(opened("ragged")), prompt_of(open_model("ragged", "f32")));

  const Model model = opened("gemma3");
  constexpr Token kBos = 1;
  Tokens expected = prompt_of(open_model("gemma3", "f32"));
  EXPECT_EQ(std::ranges::count(expected, kBos), 0);  // as in transformers
  expected.insert(expected.begin(), kBos);
  EXPECT_EQ(prompt_of(model), expected);

  const runtime::Engine& engine = *runtime::Access::engine(model);
  expected.pop_back();  // the line end after the turn
  EXPECT_EQ(train::read_corpus(engine, {.chats = {chat}}, 64).tokens, expected);
  for (const std::string start : {"", "{{ bos_token }}", "\n{{ bos_token }}"}) {
    const text::ChatTemplate given(start + *engine.description().chat_template, {{"bos_token", "<s>"}});
    for (const Tokens& window : quantize::calibration_windows(engine.tokenizer(), &given, 64))
      EXPECT_EQ(std::ranges::count(window, kBos), 1) << start;
  }
}

TEST_F(Gguf, AnyPartOfASplitFileGivesTheWholeModel) {
  const Model whole = opened("qwen2");
  for (const char* part : {"split-00001-of-00003", "split-00003-of-00003"}) {
    const Model model = opened(part);
    EXPECT_EQ(logits_after(model, random_tokens(20)), logits_after(whole, random_tokens(20)));
    EXPECT_EQ(unwrap(model.tokenize("It's 1234 cafe\u0301s")),
              unwrap(whole.tokenize("It's 1234 caf\u00E9s")));
  }
}

TEST_F(Gguf, NamesThePartThatIsMissingOrWrong) {
  namespace fs = std::filesystem;
  const TempFolder folder;
  const auto put = [&](int number, const std::string& name) {
    fs::copy(gguf_path(fmt::format("split-0000{}-of-00003", number)), folder / name,
             fs::copy_options::overwrite_existing);
    return folder / name;
  };
  EXPECT_TRUE(fails(packed(put(1, "renamed.gguf")), ErrorCode::kInvalidArgument, "is one of 3 parts"));
  const fs::path first = put(1, "m-00001-of-00003.gguf");
  put(3, "m-00003-of-00003.gguf");
  EXPECT_TRUE(fails(packed(first), ErrorCode::kNotFound, "m-00002-of-00003.gguf is missing"));
  const fs::path second = put(1, "m-00002-of-00003.gguf");
  EXPECT_TRUE(fails(packed(first), ErrorCode::kDamaged, "is not part 2 of 3"));
  put(2, "m-00002-of-00003.gguf");
  unwrap(packed(first));
  fs::resize_file(second, fs::file_size(second) - 1000);
  EXPECT_TRUE(fails(packed(first), ErrorCode::kDamaged, "m-00002-of-00003.gguf is "));
}

TEST_F(Gguf, AnAdapterActsAsItsPeftFolderDoes) {
  const Model model = open_model("ragged", "f32");
  const auto logits_under = [&](const std::filesystem::path& path) {
    return logits_after(model, random_tokens(20), {.adapters = {{unwrap(Adapter::open(model, path))}}});
  };
  EXPECT_EQ(logits_under(gguf_path("adapter")), logits_under(data_path("gguf")));
  EXPECT_NE(logits_under(gguf_path("adapter")), logits_after(model, random_tokens(20)));
}

TEST_F(Gguf, AnAdapterThatDoesNotFitIsRefused) {
  const Model model = open_model("ragged", "f32");
  EXPECT_TRUE(fails(Adapter::open(open_model("tiny", "f32"), gguf_path("adapter")), ErrorCode::kWrongModel,
                    "shapes"));
  EXPECT_TRUE(fails(Adapter::open(open_model("qwen2", "f32"), gguf_path("adapter")), ErrorCode::kWrongModel,
                    "is qwen2"));
  EXPECT_TRUE(fails(Adapter::open(model, with("adapter", "blk.1", 4, "7")), ErrorCode::kWrongModel, "blk.7"));
  EXPECT_TRUE(
      fails(Adapter::open(model, gguf_path("ragged")), ErrorCode::kUnsupported, "an adapter is needed"));
  EXPECT_TRUE(fails(packed(gguf_path("adapter")), ErrorCode::kUnsupported, "a model is needed"));
}

TEST_F(Gguf, RefusesByNameWhatItCannotRead) {
  EXPECT_TRUE(fails(packed(with("qwen3", "qwen3", 0, "mamba")), ErrorCode::kUnsupported,
                    R"(architecture is "mamba")"));
  EXPECT_TRUE(
      fails(packed(with("qwen3", "qwen2", 0, "jais2")), ErrorCode::kUnsupported, R"(pre is "jais2")"));
  EXPECT_TRUE(
      fails(packed(with("qwen3", "token_embd.weight", 17 + 20, "\x13")), ErrorCode::kUnsupported, "IQ1_S"));
  EXPECT_TRUE(fails(packed(with("qwen3", "GGUF", 4, "\1")), ErrorCode::kUnsupported, "version 1"));
  EXPECT_TRUE(fails(packed(with("qwen3", "GGUF", 4, "\0\0\0\3"s)), ErrorCode::kUnsupported, "big-endian"));
  EXPECT_TRUE(fails(packed(with("qwen3", "GGUF", 15, "\1")), ErrorCode::kTooLarge, "65,536 tensors"));
}

TEST_F(Gguf, SaysWhenAFileIsIncomplete) {
  const auto cut_to = [&](std::size_t size) {
    return packed(edited("qwen3", [&](std::string& bytes) { bytes.resize(size); }));
  };
  const std::size_t size = std::filesystem::file_size(gguf_path("qwen3"));
  for (const std::size_t length : {std::size_t{2}, std::size_t{3000}, size / 2, size - 1})
    EXPECT_TRUE(fails(cut_to(length), ErrorCode::kDamaged, "cut short"));
  EXPECT_TRUE(fails(
      packed(edited("qwen3", [](std::string& bytes) { std::fill(bytes.end() - 9000, bytes.end(), 0); })),
      ErrorCode::kDamaged, "ends in zeros"));
  EXPECT_TRUE(fails(packed(with("qwen3", "GGUF", 0, "<htm")), ErrorCode::kDamaged, "not a GGUF file"));
}

}  // namespace
}  // namespace kinglet::testing
