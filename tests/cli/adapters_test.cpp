// Adapters on the command line: --adapter, --adapter-scale, convert-adapter and --merge-adapter.
#include "support/adapters.h"

#include "base/json_value.h"
#include "program.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

class AdapterCommands : public ProgramTest {
 protected:
  static Words with(Words words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Words greedy(const char* command, const Words& more) const {
    return with({command, packed_, "-p", "Hello there", "--temperature", "0", "--max-tokens", "8"}, more);
  }

  std::vector<Token> continuation(const std::vector<ScaledAdapter>& adapters) const {
    Session session = unwrap(Session::create(library_, {.adapters = adapters}));
    Reply reply = unwrap(
        session.generate(unwrap(library_.tokenize("Hello there")), {.temperature = 0, .max_tokens = 8}));
    drain(reply);
    return {reply.tokens().begin(), reply.tokens().end()};
  }

  std::string packed_ = packed_path("tiny", "f32");
  Model library_ = open_model("tiny", "f32");
  std::string attention_ = adapter_path("tiny-attention");
  std::string mlp_ = adapter_path("tiny-mlp");
  std::string prompt_ = adapter_path("tiny-prompt");
};

TEST_F(AdapterCommands, StackWithScalesAsTheLibraryDoes) {
  const Adapter attention = open_adapter(library_, "tiny-attention");
  EXPECT_NE(continuation({{attention}}), continuation({}));
  EXPECT_EQ(run_ids(greedy("generate", {"--adapter", attention_})), continuation({{attention}}));
  EXPECT_EQ(run_ids(greedy("generate", {"--adapter", attention_, "--adapter-scale", "0.5", "--adapter", mlp_,
                                        "--adapter-scale", "-1.5"})),
            continuation({{attention, 0.5}, {open_adapter(library_, "tiny-mlp"), -1.5}}));
}

TEST_F(AdapterCommands, ReachEveryCommandThatRunsAModel) {
  std::string text;
  for (int line = 0; line < 200; ++line) text += fmt::format("Line {} of the text.\n", line);
  const std::string path = file("text", text);
  const std::pair<Words, const char*> commands[] = {
      {greedy("chat", {}), "ids"},
      {{"info", packed_}, "memory_estimate"},
      {{"bench", packed_, "--prompt", "4", "--generate", "2", "--runs", "1"}, "bytes_per_token"},
      {{"eval", "perplexity", packed_, "--text", path, "--context", "64", "--windows", "1"}, "perplexity"},
      {{"eval", "recall", packed_, "--text", path, "--context", "400", "--windows", "1", "--facts", "1"},
       "nats_per_fact"}};
  for (const auto& [command, field] : commands) {
    EXPECT_NE(run_json(with(command, {"--adapter", attention_, "--adapter", prompt_})).at(field),
              run_json(command).at(field))
        << field;
  }
}

TEST_F(AdapterCommands, TheMinimumMemoryThatInfoNamesIsEnough) {
  const Words adapters = {"--adapter", attention_, "--adapter", prompt_, "--cache-policy", "tiered"};
  const Json info = run_json(with({"info", packed_}, adapters));
  EXPECT_EQ(info.at("virtual_tokens"), 5);
  EXPECT_EQ(info.at("adapter_bytes"), (3584 + 5 * 64) * sizeof(float));
  EXPECT_EQ(run_ids(greedy("chat", with(adapters, {"--memory", info.at("memory_least").dump()}))).size(), 8U);
  EXPECT_TRUE(refused(run(greedy("chat", with(adapters, {"--memory", "1MB"}))), "takes a budget of"));
}

TEST_F(AdapterCommands, SayWhenASessionWasSavedUnderOthers) {
  const std::string session = home_ / "session";
  run_json(greedy("chat", {"--session", session, "--adapter", attention_}));
  EXPECT_EQ(run_json(greedy("chat", {"--session", session, "--adapter", attention_})).at("rebuilt"), false);
  const Outcome outcome = run(greedy("chat", {"--session", session, "--adapter", mlp_, "--json"}));
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("other adapters"));
  EXPECT_EQ(Json::parse(outcome.out).at("rebuilt"), true);
}

TEST_F(AdapterCommands, ConvertBothWays) {
  const std::string quantized = home_ / "rounded";
  const Json report = run_json({"convert-adapter", packed_, "--adapter", attention_, "-o", quantized});
  EXPECT_EQ(report.at("bytes"), content_of(quantized).size());
  EXPECT_EQ(run_json({"convert-adapter", packed_, "--adapter", quantized, "-o", home_ / "peft"}).at("format"),
            "peft");
  for (const std::filesystem::path& path : {home_ / "rounded", home_ / "peft"}) {
    EXPECT_LT(relative_error(own_logits(library_, {{unwrap(Adapter::open(library_, path))}}),
                             peft_logits("tiny-attention-exported")),
              2e-5);
  }
}

TEST_F(AdapterCommands, PackMergesOne) {
  EXPECT_EQ(
      run({"pack", model_, "--bits", "f32", "--merge-adapter", attention_, "-o", home_ / "merged"}).status,
      0);
  EXPECT_LT(relative_error(own_logits(unwrap(Model::open(home_ / "merged"))), peft_logits("tiny-attention")),
            2e-5);
}

TEST_F(AdapterCommands, RefuseMistakesInOneLine) {
  EXPECT_TRUE(refused(run(greedy("chat", {"--adapter", "absent"})), "\"absent\": no such file"));
  EXPECT_TRUE(refused(run(greedy("chat", {"--adapter", adapter_path("ragged-all")})), "has the shape"));
  EXPECT_TRUE(refused(run(greedy("chat", {"--adapter-scale", "2"})), "a scale for each"));
  EXPECT_TRUE(refused(run(greedy("chat", {"--adapter", mlp_, "--adapter-scale", "0,5"})), "--adapter-scale"));
  EXPECT_TRUE(refused(run(greedy("chat", {"--adapter", prompt_, "--adapter-scale", "2"})), "0 or 1"));
  EXPECT_TRUE(refused(
      run({"convert-adapter", packed_, "--adapter", mlp_, "--adapter", attention_, "-o", home_ / "out"}),
      "--adapter"));
  const AdapterCopy copy;
  const std::string before = content_of(copy.weights());
  EXPECT_TRUE(refused(run({"convert-adapter", packed_, "--adapter", copy.folder(), "-o", copy.weights()}),
                      "Give -o another name"));
  EXPECT_TRUE(refused(run({"pack", model_, "--merge-adapter", copy.folder(), "-o", copy.weights()}),
                      "Give -o another name"));
  EXPECT_TRUE(content_of(copy.weights()) == before);
}

}  // namespace
}  // namespace kinglet::testing
