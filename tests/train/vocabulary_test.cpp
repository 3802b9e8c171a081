// Vocabulary extension: learning new BPE merges, training their embeddings, and running with the pack.
#include <map>
#include <numbers>
#include <random>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "support/drafts.h"
#include "support/numbers.h"
#include "support/trained.h"
#include "tools/eval/vocabulary.h"
#include "train/gradient_check.h"
#include "train/tasks/vocabulary/merges.h"
#include "train/tasks/vocabulary/vocabulary_task.h"

namespace kinglet::testing {
namespace {

Model with_pack(const std::string& name, const std::string& bits, bool input_only = false) {
  return open_model(name, bits, {.vocabulary = vocabulary_path(name, input_only)});
}

void join(Tokens& tokens, text::TokenPair pair, Token joined) {
  for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
    if (tokens[at] != pair.left || tokens[at + 1] != pair.right) continue;
    tokens[at] = joined;
    tokens.erase(tokens.begin() + at + 1);
  }
}

// Applies each new merge in order to each word of the base tokenization.
Tokens naive_tokenization(const text::Words& old, const text::Extension& extension) {
  Tokens all;
  for (std::size_t first = 0, end = 0; first < old.ids.size(); first = end) {
    for (end = first + 1; end < old.ids.size() && old.continues_word[end];) ++end;
    Tokens word(old.ids.begin() + first, old.ids.begin() + end);
    for (int index = 0; index < extension.size(); ++index)
      join(word, extension.pairs[index], extension.first + index);
    all.insert(all.end(), word.begin(), word.end());
  }
  return all;
}

TEST(Vocabulary, AnyTextIsTokenizedAsBeforeAndThenMerged) {
  const std::vector<std::string> pieces = {"dryw", "gw", "rych", "ծ",  "իտ",      "թփում", " ",
                                           "  ",   "\n", "7",    "😀", "e\u0301", "the",   "<|im_end|>"};
  std::mt19937 random(1);
  for (const std::string name : {"tiny", "ragged", "qwen2", "gemma3"}) {
    const Model base = open_model(name, "8");
    const Model model = with_pack(name, "8");
    const text::Extension& extension = engine_of(model).vocabulary()->extension;
    EXPECT_EQ(model.info().vocabulary, base.info().vocabulary + 21);
    EXPECT_LT(unwrap(model.tokenize(foreign_text(5, 2))).size(),
              unwrap(base.tokenize(foreign_text(5, 2))).size() * 3 / 4);
    for (int trial = 0; trial < 40; ++trial) {
      std::string text;
      for (int piece = 0; piece < trial; ++piece) text += pieces[random() % pieces.size()];
      const Tokens tokens = unwrap(model.tokenize(text));
      EXPECT_EQ(extension.to_base_tokens(tokens), unwrap(base.tokenize(text))) << text;
      EXPECT_EQ(unwrap(model.detokenize(tokens)), unwrap(base.detokenize(unwrap(base.tokenize(text)))));
      EXPECT_EQ(engine_of(model).tokenizer().words(text).ids,
                naive_tokenization(engine_of(base).tokenizer().words(text), extension));
    }
  }
}

TEST(Vocabulary, EachMergeGainsAsMuchAsAnyCould) {
  const Model model = open_model("tiny", "8");
  const text::Tokenizer& tokenizer = engine_of(model).tokenizer();
  const Tokens letters = tokenizer.words("qzjQ").ids;  // no old token joins them
  ASSERT_EQ(letters.size(), 4);
  std::mt19937 random(2);
  std::vector<train::Word> words(60);
  for (train::Word& word : words) {
    word = {Tokens(1 + random() % 9), static_cast<std::int64_t>(random() % 12) - 2};
    for (Token& token : word.tokens) token = letters[random() % letters.size()];
  }
  std::vector<train::Word> naive = words;
  const text::Extension extension = train::learn_merges(tokenizer, 712, words, {12, 2});
  ASSERT_EQ(extension.size(), 12);
  for (int index = 0; index < extension.size(); ++index) {
    std::map<std::pair<Token, Token>, std::int64_t> gains;
    for (const train::Word& word : naive) {
      for (std::size_t at = 1; at < word.tokens.size(); ++at)
        gains[{word.tokens[at - 1], word.tokens[at]}] += word.weight;
    }
    const auto [left, right] = extension.pairs[index];
    for (const auto& [pair, gain] : gains) EXPECT_LE(gain, gains.at({left, right}));
    for (train::Word& word : naive) join(word.tokens, {left, right}, 712 + index);
  }
  for (std::size_t word = 0; word < words.size(); ++word) EXPECT_EQ(words[word].tokens, naive[word].tokens);
}

TEST(Vocabulary, RunsAsAModelWithThoseRowsWould) {
  const Model model = with_pack("tiny", "f32");
  const std::string file = read_file(vocabulary_path("tiny"), 1_MB);
  const vocabulary::TokenRows pack_rows =
      vocabulary::read_pack({std::as_bytes(std::span(file)), "it", vocabulary::kPackFile},
                            model.info().checkpoint, engine_of(model).graph())
          .rows;
  const ModelCopy larger;
  larger.patch("config.json", R"({"vocab_size": 733, "tie_word_embeddings": false})");
  larger.edit_tensors([&](Tensors& tensors) {
    tensors["lm_head.weight"] = tensors.at("model.embed_tokens.weight");
    for (const auto& [name, rows] : {std::pair("model.embed_tokens.weight", pack_rows.inputs),
                                     std::pair("lm_head.weight", pack_rows.outputs)}) {
      tensors.at(name).shape[0] = 733;
      std::ranges::copy(rows, std::back_inserter(tensors.at(name).values));
    }
  });
  const Tokens tokens = unwrap(model.tokenize(foreign_text(1)));
  std::vector<float> expected = logits_after(larger.open(), tokens);
  for (std::size_t index = 0; index < pack_rows.biases.size(); ++index)
    expected[712 + index] += pack_rows.biases[index];
  EXPECT_EQ(logits_after(model, tokens), expected);
  const std::vector<float> quantized = logits_after(with_pack("tiny", "8"), tokens);
  EXPECT_LT(relative_error(std::span(quantized).last(21), std::span(expected).last(21)), 0.05);
}

// Measured by inference, not by the training code.
double bits_per_byte(const Model& model, const std::string& text, const std::string& lead = "\n") {
  Session session = unwrap(Session::create(model));
  unwrap(session.feed(unwrap(model.tokenize(lead))));
  double nats = 0;
  for (const Token token : unwrap(model.tokenize(text))) {
    double total = 0;
    for (const float logit : session.logits()) total += std::exp(logit);
    nats += std::log(total) - session.logits()[token];
    unwrap(session.feed({&token, 1}));
  }
  return nats / std::numbers::ln2 / static_cast<double>(text.size());
}

TEST(Vocabulary, ReportsTheBitsThatSessionsThenHaveWithTheFile) {
  const std::string text = "dryw llwyd ծիտ dryw.";
  const Model base = open_model("tiny", "f32");
  for (const VocabularyStart start :
       {VocabularyStart::kMean, VocabularyStart::kDistilled, VocabularyStart::kRandom}) {
    const TempFolder folder;
    Trainer trainer = train_to_end(
        Trainer::for_vocabulary(base, std::vector(6, text), {.tokens = 9, .start = start, .steps = 4}));
    const TrainedFile result = unwrap(trainer.write(folder / "pack"));
    EXPECT_NEAR(result.held_out_before, bits_per_byte(base, text), 1e-4);
    EXPECT_NEAR(result.held_out_after,
                bits_per_byte(open_model("tiny", "f32", {.vocabulary = folder / "pack"}), text), 1e-4);
    EXPECT_TRUE(fails(trainer.result(), ErrorCode::kInvalidArgument, "makes no adapter"));
  }
}

TEST(Vocabulary, GradientsMatchFiniteDifferences) {
  for (const std::string name : {"ragged", "gemma3", "gemma4"}) {
    const Model model = open_model(name, "f32");
    const auto task = train::vocabulary_task(
        runtime::Access::engine(model), std::vector(3, std::string("dryw ծիտ dryw ծիտ")), {.tokens = 5}, {});
    const std::vector<float> weights = normal_floats(task->initial_weights().size(), 1, 0.1F);
    const std::size_t table = 6 * engine_of(model).graph().hidden_size();
    // The loss is per byte and its gradient per token, so all three are off by one factor.
    const double biases = finite_difference_ratio(*task, weights, 2 * table, weights.size(), 0.01);
    EXPECT_GT(biases, 0.2);
    EXPECT_NEAR(finite_difference_ratio(*task, weights, 0, table, 0.08) / biases, 1, 0.1) << name;
    EXPECT_NEAR(finite_difference_ratio(*task, weights, table, 2 * table, 0.5) / biases, 1, 0.1) << name;
  }
}

TEST(Vocabulary, ResumesFromACheckpointAsIfUninterrupted) {
  const auto create = [](int threads, int steps) {
    return Trainer::for_vocabulary(open_model("tiny", "4", {.threads = threads}), std::array{foreign_text(8)},
                                   {.tokens = 9, .start = VocabularyStart::kDistilled, .steps = steps});
  };
  const TempFolder folder;
  unwrap(train_to_end(create(1, 1)).save(folder / "state"));
  Trainer resumed = unwrap(create(2, 3));
  Trainer repacked = unwrap(Trainer::for_vocabulary(open_model("tiny", "8"), std::array{foreign_text(8)}));
  EXPECT_TRUE(fails(repacked.restore(folder / "state"), ErrorCode::kInvalidArgument, "packed file"));
  unwrap(resumed.restore(folder / "state"));
  EXPECT_TRUE(fails(resumed.step([](double done) { return done < 0.5; }), ErrorCode::kCancelled, "training"));
  resumed.pause();
  EXPECT_TRUE(checkpoint_of(train_to_end(std::move(resumed))) == checkpoint_of(train_to_end(create(1, 3))));
}

TEST(Vocabulary, InputOnlyTokensAreAcceptedButNeverGenerated) {
  const auto max_generated_id = [](const Model& model) {
    Session session = unwrap(Session::create(model));
    const Tokens prompt = unwrap(model.tokenize(foreign_text(2)));
    EXPECT_GE(std::ranges::max(prompt), 712);
    return std::ranges::max(tokens_of(session.generate(
        prompt, {.temperature = 100, .top_k = 0, .top_p = 1, .seed = 1, .max_tokens = 150})));
  };
  EXPECT_GE(max_generated_id(with_pack("tiny", "8")), 712);
  const Model model = with_pack("tiny", "8", true);
  EXPECT_LT(max_generated_id(model), 712);
  EXPECT_TRUE(
      fails(Trainer::create(model, {.texts = {foreign_text(9)}}), ErrorCode::kUnsupported, "input-only"));
}

TEST(Vocabulary, WorksWithDraftsAndWithAnAdaptersTraining) {
  const Model model = open_with_fixed_costs("tiny", "f32", {.vocabulary = vocabulary_path("tiny")});
  const Tokens prompt = unwrap(model.tokenize(foreign_text(3)));
  const auto reply = [&](const DraftOptions& draft) {
    return tokens_of(unwrap(Session::create(model, {.draft = draft})).generate(prompt, kBrief));
  };
  EXPECT_EQ(reply({.shared = open_draft(model, "tiny")}), reply({.lookup = false}));
  EXPECT_EQ(reply({.drafter = unwrap(Drafter::from_model(model, open_model("tiny", "8")))}),
            reply({.lookup = false}));

  const std::string text = "dryw llwyd ծիտ dryw.";
  const TrainedAdapter trained =
      unwrap(train_to_end(Trainer::create(model, {.texts = std::vector(4, "\n" + text)},
                                          {.batch_tokens = 32, .steps = 3}))
                 .result());
  const auto tokens = static_cast<double>(unwrap(model.tokenize(text)).size());
  EXPECT_NEAR(trained.held_out_before * tokens / std::numbers::ln2 / static_cast<double>(text.size()),
              bits_per_byte(model, text), 1e-4);
  EXPECT_TRUE(trained.improved);
}

TEST(Vocabulary, ANewTokenThatSpellsAThinkTagStaysText) {
  std::vector<std::string> texts(8, "<think>");
  texts.resize(16, "</think>");
  const TempFolder folder;
  unwrap(train_to_end(Trainer::for_vocabulary(open_model("gemma3", "8"), texts, {.tokens = 99, .steps = 1}))
             .write(folder / "pack"));
  const Model model = open_model("gemma3", "8", {.vocabulary = folder / "pack"});
  ASSERT_TRUE(engine_of(model).tokenizer().find("<think>") && engine_of(model).tokenizer().find("</think>"));
  EXPECT_FALSE(engine_of(model).thinking_tokens());
}

TEST(Vocabulary, SavedStatesKnowTheirPack) {
  const Model base = open_model("tiny", "8");
  const Model model = with_pack("tiny", "8");
  Session session = unwrap(Session::create(model));
  unwrap(session.feed(unwrap(model.tokenize("dryw"))));
  Session plain = unwrap(Session::create(base));
  EXPECT_TRUE(fails(restore(plain, saved(session)), ErrorCode::kWrongModel, "another tokenizer"));
  Chat chat = unwrap(Chat::create(model));
  tokens_of(chat.send("dryw", kBrief));
  for (const Model& other : {base, with_pack("tiny", "8", true), with_pack("tiny", "8")}) {
    Chat restored = unwrap(Chat::create(other));
    EXPECT_EQ(unwrap(restore(restored, saved(chat))).rebuilt,
              engine_of(other).vocabulary() == nullptr || engine_of(other).vocabulary()->is_input_only);
    EXPECT_EQ(messages_of(restored), messages_of(chat));
  }
  EXPECT_GT(unwrap(model.estimate_memory()).dirty, unwrap(base.estimate_memory()).dirty);
}

TEST(Vocabulary, RefusesWhatDoesNotFit) {
  const auto open = [](const std::filesystem::path& model, const std::filesystem::path& pack) {
    return Model::open(model, {.vocabulary = pack});
  };
  EXPECT_TRUE(fails(open(packed_path("qwen2", "8"), vocabulary_path("tiny")), ErrorCode::kWrongModel,
                    "was made for the checkpoint"));
  EXPECT_TRUE(fails(open(packed_path("tiny", "8"), reward_path("tiny")), ErrorCode::kInvalidArgument,
                    "not a vocabulary pack"));
  const ModelCopy retokenized("qwen2");
  std::filesystem::copy_file(data_path("models/tiny/tokenizer.json"), retokenized.folder() / "tokenizer.json",
                             std::filesystem::copy_options::overwrite_existing);
  unwrap(retokenized.pack());
  EXPECT_TRUE(fails(open(retokenized.output(), vocabulary_path("qwen2")), ErrorCode::kWrongModel,
                    "another tokenizer"));

  const Model model = open_model("tiny", "8");
  const auto train = [&](const std::string& text, const VocabularyOptions& options = {}) {
    return Trainer::for_vocabulary(model, std::array{text}, options);
  };
  EXPECT_TRUE(fails(train("dryw"), ErrorCode::kInvalidArgument, "too little text"));
  EXPECT_TRUE(fails(train(foreign_text(1)), ErrorCode::kInvalidArgument, "no word to learn"));
  EXPECT_TRUE(fails(train("dryw\xFF"), ErrorCode::kInvalidArgument, "text 1"));
  EXPECT_TRUE(fails(train("", {.tokens = 20'000}), ErrorCode::kInvalidArgument, "from 0 to 16384"));
  EXPECT_TRUE(fails(Trainer::for_vocabulary(with_pack("tiny", "8"), {}), ErrorCode::kInvalidArgument,
                    "pack already"));
}

TEST(Vocabulary, IsMeasuredOnTheSameTextInBothTokenizations) {
  const Model base = open_model("tiny", "f32");
  const Model model = with_pack("tiny", "f32");
  // Four sentences with one ending: no choice among them is better than chance.
  std::string text;
  for (const char* start : {"a b c d", "e f g h", "i j k l", "m n o p"})
    text += start + std::string(" dryw llwyd dryw ծիտ\n");
  const eval::VocabularyGain gain = eval::measure_vocabulary(model, base, text, {.context = 64});
  EXPECT_EQ(gain.own.tokens, unwrap(model.tokenize(text)).size());
  EXPECT_EQ(gain.base.tokens, unwrap(base.tokenize(text)).size());
  EXPECT_NEAR(gain.bits_ratio.value, gain.own.bits_per_byte / gain.base.bits_per_byte, 1e-9);
  EXPECT_LT(gain.bits_ratio.value, 1);
  EXPECT_EQ(gain.endings, 4);
  EXPECT_EQ(gain.own.ending_accuracy, 0.25);

  // One window, whose first half is digits and a line end.
  const std::string line = "dryw llwyd ծիտ";
  const auto half = static_cast<int>(unwrap(base.tokenize(line)).size());
  const std::string lead = std::string(half - 1, '7') + "\n";
  const eval::VocabularyGain one = eval::measure_vocabulary(model, base, lead + line, {.context = 2 * half});
  EXPECT_NEAR(one.own.bits_per_byte, bits_per_byte(model, line, lead), 1e-5);
  EXPECT_NEAR(one.base.bits_per_byte, bits_per_byte(base, line, lead), 1e-5);
}

}  // namespace
}  // namespace kinglet::testing
