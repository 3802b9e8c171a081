// Training on texts and completions that have already been through a chat template.
#include "corpus_support.h"

namespace kinglet::testing {
namespace {

using ::testing::ElementsAre;

const std::vector<Message> kChat = {
    {"system", "Be brief."}, {"user", "A"}, {"assistant", "B b"}, {"user", "C"}, {"assistant", "D"}};
const std::string kChatMl =
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\nB "
    "b<|im_end|>\n"
    "<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\nD<|im_end|>\n";

void expect_same(const Model& model, const TrainingData& given, const TrainingData& expected) {
  const train::Corpus corpus = corpus_of(model, given, 200);
  const train::Corpus wanted = corpus_of(model, expected, 200);
  EXPECT_EQ(show_loss_mask(model, corpus), show_loss_mask(model, wanted));
  EXPECT_EQ(corpus.tokens, wanted.tokens);
}

TrainingData completion(const std::string& prompt, const std::string& reply) {
  TrainingData data = {.chats = {{{"user", prompt}, {"assistant", reply}}}};
  data.chat_options[0].is_completion = true;
  return data;
}

TEST(RenderedText, IsTrainedOnAsTheChatThatItWasMadeFrom) {
  for (const char* name : {"tiny", "qwen3"}) {
    const Model model = open_model(name, "f32");
    const std::string without_end = kChatMl.substr(0, kChatMl.rfind("<|im_end|>"));
    for (const std::string& text :
         {kChatMl, "\n" + kChatMl + "\n", kChatMl + "<|im_start|>assistant\n", without_end})
      expect_same(model, {.texts = {text}}, {.chats = {kChat}});
    expect_same(model, {.texts = {kChatMl + "\n" + kChatMl}}, {.chats = {kChat, kChat}});
  }
}

TEST(RenderedText, HasOneBosHoweverManyItSpells) {
  const Model model = open_model("ragged", "f32");
  const std::string bos = "<|begin_of_text|>";
  const std::string text =
      "system: Be brief.<|eot_id|>user: A<|eot_id|>assistant: B b<|eot_id|>user: C<|eot_id|>assistant: "
      "D<|eot_id|>";
  for (const std::string& start : {std::string(), bos, bos + bos})
    expect_same(model, {.texts = {start + text}}, {.chats = {kChat}});
  expect_same(model, {.texts = {bos + text + "\n" + bos + text}}, {.chats = {kChat, kChat}});
  expect_same(model, {.texts = {bos + "A wren."}}, {.texts = {"A wren."}});
}

TEST(RenderedText, IsCutAfterItsReplies) {
  const Model model = open_model("tiny", "f32");
  std::string text;
  for (int turn = 0; turn < 30; ++turn)
    text += "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n";
  std::ptrdiff_t replies = 0;
  for (const std::string& piece : show_loss_mask(model, corpus_of(model, {.texts = {text}}, 100))) {
    EXPECT_THAT(piece, ::testing::StartsWith("<|im_start|>user\nQ"));
    EXPECT_THAT(piece, ::testing::EndsWith("[A<|im_end|>]"));
    replies += std::ranges::count(piece, '[');
  }
  EXPECT_EQ(replies, 30);
}

TEST(RenderedText, AnAppendedEndTokenIsOne) {
  const Model model = open_model("tiny", "f32");
  const auto ends_in = [&](const char* text) {
    return std::ranges::count(corpus_of(model, {.texts = {text}}, 100).tokens,
                              model.info().end_tokens.front());
  };
  EXPECT_EQ(ends_in("### Task: a\n### Answer: b<|im_end|>"), 1);
  EXPECT_EQ(ends_in("One.<|im_end|>\nTwo.<|im_end|>\n"), 2);
  EXPECT_EQ(ends_in("A turn ends with <|im_end|>\n<|im_start|>assistant\n, and so on."), 0);
}

TEST(RenderedText, IsRefusedWhereItCannotBeTrainedOn) {
  const Model model = open_model("tiny", "f32");
  const std::pair<const char*, const char*> texts[] = {
      {"<s>[INST] A [/INST] B</s>",
       "text 2: it has been through another model's chat template, as its [/INST]"},
      {"<start_of_turn>user\nA<end_of_turn>\n<start_of_turn>model\nB<end_of_turn>\n",
       "another model's chat template"},
      {"Task: a. Answer: b.<|eot_id|>", "another model's end token"},
      {"<|im_start|>user\nA<|im_end|>\n", "has no reply"}};
  for (const auto& entry : texts) {
    EXPECT_TRUE(fails(Trainer::create(model, {.texts = {"Plain.", entry.first}}), ErrorCode::kInvalidArgument,
                      entry.second));
  }
  EXPECT_TRUE(fails(Trainer::for_vocabulary(model, std::array{kChatMl}), ErrorCode::kInvalidArgument,
                    "chat template already"));
}

TEST(Completion, IsNotPutThroughTheTemplateTwice) {
  const Model model = open_model("tiny", "f32");
  const TrainingData plain = {.chats = {{{"user", "A"}, {"assistant", "B"}}}};
  expect_same(model, completion("A", "B"), plain);
  expect_same(model, completion("A", "B<|im_end|>\n"), plain);
  expect_same(model, completion("<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n", "B<|im_end|>"),
              plain);
  TrainingData last_only = {.chats = {kChat}};
  last_only.chat_options[0].masked = {2};
  expect_same(model, completion(kChatMl.substr(0, kChatMl.rfind('D')), "D"), last_only);
  // A message stays text, whatever it spells.
  const train::Corpus quoted = corpus_of(model, {.chats = {{{"user", kChatMl}, {"assistant", "B"}}}}, 300);
  EXPECT_EQ(std::ranges::count(quoted.tokens, model.info().end_tokens.front()), 2);
}

TEST(Completion, FollowsItsPromptInAModelWithoutATemplate) {
  const ModelCopy copy;
  std::filesystem::remove(copy.folder() / "chat_template.jinja");
  const Model model = copy.open();
  EXPECT_THAT(show_loss_mask(model, corpus_of(model, completion("The sky is", " blue."), 90)),
              ElementsAre("The sky is[ blue.<|im_end|>]"));
}

}  // namespace
}  // namespace kinglet::testing
