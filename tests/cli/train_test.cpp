// `kinglet train lora`: reading its data, writing the adapter, and resuming after an interrupt.
#include <unistd.h>

#include "base/file.h"
#include "base/json_value.h"
#include "program.h"
#include "tools/cli/data/training_files.h"

namespace kinglet::testing {
namespace {

class Training : public ProgramTest {
 protected:
  TrainingData read(const std::string& name, std::string_view content) const {
    return cli::read_training_files({file(name, content)}).data;
  }

  Words command(const std::string& output, const Words& more) const {
    std::string text;
    for (int verse = 0; verse < 30; ++verse) text += fmt::format("The wren sings {} times.\n", verse % 7);
    Words words = {"train", "lora",       model_,           "--data", file("verses.txt", text),
                   "-o",    path(output), "--batch-tokens", "64"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  std::string path(const std::string& name) const { return outputs_ / name; }

 private:
  TempFolder outputs_;
};

constexpr std::string_view kChat =
    R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]})";

TEST_F(Training, ReadsChatsHoweverTheyWereSaved) {
  const std::vector<Message> chat = {{"user", "Q"}, {"assistant", "A"}};
  const std::pair<const char*, std::string> files[] = {
      {"a.jsonl", fmt::format("{0}\n{0}\n", kChat)},
      {"b.JSONL", fmt::format("\xEF\xBB\xBF\r\n{0}\r\n \t\r\n\r\n  {0}", kChat)},
      {"c.txt", fmt::format("{0}\n{0}\n", kChat)},
      {"d.json", fmt::format("[\n  {0},\n  {0}\n]\n", kChat)},
      {"piped", fmt::format("[\n  {{\n    {1},\n  {0}\n]\n", kChat, kChat.substr(1))},
      {"e.json", fmt::format("[{0}, {0}]", kChat)},
      {"f.json", fmt::format("{0}\n{0}", kChat)},
      {"g.jsonl",
       R"([{"role": "User", "content": [{"type": "text", "text": "Q"}]}, {"role": "ASSISTANT", "content": "A"}]
                     {"tools": "", "system": "", "conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]})"},
      {"h.jsonl", R"({"prompt": "Q", "completion": "A"}
                     {"instruction": "Q", "input": "", "output": "A", "text": "Q A"})"}};
  for (const auto& [name, content] : files) {
    const TrainingData data = read(name, content);
    EXPECT_EQ(data.chats, std::vector(2, chat)) << name;
    EXPECT_TRUE(data.texts.empty()) << name;
  }
}

TEST_F(Training, ReadsTextAsText) {
  EXPECT_EQ(read("a.txt", "\xEF\xBB\xBF\n[Enter a wren]\r\n{aside}\rExit\r\n \n").texts,
            Words{"[Enter a wren]\n{aside}\nExit"});
  EXPECT_EQ(read("a.jsonl", "{\"text\": \"a\\nb\"}\n{\"text\": \"c\"}").texts, (Words{"a\nb", "c"}));
}

TEST_F(Training, NamesABadLineByItsNumber) {
  const std::pair<const char*, const char*> lines[] = {
      {R"({"messages": [)", "line 3 is not valid JSON: parse error at column 15"},
      {R"({"question": "Q"})", R"(line 3 needs a "completion")"},
      {R"({"colour": "red"})", R"(line 3 needs a list of "messages")"},
      {R"({"completion": "A"})", R"(line 3 needs a "prompt")"},
      {"7", "line 3 needs"},
      {R"({"prompt": "Q"})", R"(line 3 needs a "completion")"},
      {R"({"messages": []})", "line 3 holds no messages"},
      {R"([{"role": "user", "content": "Q"}])", "line 3 has no reply"},
      {R"([{"role": "user", "content": "Q"}, {"role": "bot", "content": "A"}])",
       "line 3: message 2 has the role"},
      {R"([{"role": "user", "content": [{"type": "image"}]}])",
       R"(line 3: message 1 has a part of the type "image")"},
      {R"([{"role": "assistant", "content": "A", "weight": 0}])", "line 3 has no reply"},
      {R"({"prompt": "Q", "completion": "A", "label": false})", "line 3 has a label"},
      {R"({"instruction": "Q", "output": "A", "history": ["P"]})", R"(line 3 needs "history" to be)"},
      {R"({"role": "user", "text": "Q"})", "line 3 needs"}};
  for (const auto& [line, words] : lines) {
    const std::string data = file("bad.jsonl", fmt::format("{0}\r\n\r\n{1}\r\n{0}", kChat, line));
    EXPECT_TRUE(refused(run(command("out", {"--data", data})), words));
  }
  EXPECT_TRUE(
      refused(run(command("out", {"--data", file("first.jsonl", fmt::format("{{\n{}", kChat))})), "line 1"));
  EXPECT_TRUE(refused(run(command("out", {"--data", file("empty.txt", "\n")})), "empty.txt is empty"));
  EXPECT_FALSE(std::filesystem::exists(path("out")));
}

TEST_F(Training, WritesAnAdapterThatTheOtherCommandsUse) {
  const Json result =
      run_json(command("out", {"--steps", "10", "--learning-rate", "0.01", "--rank", "auto"}));
  EXPECT_EQ(result["bytes"], std::filesystem::file_size(path("out")));
  EXPECT_EQ(result["steps"], 10);
  EXPECT_GT(result["tokens_per_s"], 0);
  EXPECT_LT(result["held_out_after"], result["held_out_before"]);
  EXPECT_EQ(result["improved"], true);
  Words score = {"eval", "perplexity", model_, "--text", command("", {})[4], "--context", "64"};
  const Json before = run_json(score);
  score.insert(score.end(), {"--adapter", path("out")});
  EXPECT_LT(run_json(score)["perplexity"], before["perplexity"]);
}

TEST_F(Training, KeepsItsWorkWhenInterruptedAndResumesToTheSameFile) {
  run_json(command("whole", {"--steps", "5"}));
  const Words saving = {"--checkpoint", path("state"), "--steps", "5"};
  Words time_limited = saving;
  time_limited.insert(time_limited.end(), {"--minutes", "0.000001"});
  EXPECT_EQ(run_json(command("out", time_limited))["steps"], 1);
  EXPECT_EQ(run_json(command("out", saving))["steps"], 5);
  EXPECT_TRUE(read_file(path("out"), 1_MB) == read_file(path("whole"), 1_MB));

  Process process(command("stopped", {"--checkpoint", path("state"), "--steps", "100000000"}), STDIN_FILENO);
  process.await_error("step ");
  process.interrupt();
  EXPECT_EQ(process.finish().status, 130);
  EXPECT_TRUE(std::filesystem::exists(path("stopped")));
  EXPECT_GT(run_json(command("out", saving))["steps"], 5);
}

TEST_F(Training, WritesTheAdapterEvenIfItsCheckpointCannotBeSaved) {
  std::filesystem::create_directory(path("gone"));
  Process process(command("out", {"--checkpoint", path("gone/state"), "--steps", "100000000"}), STDIN_FILENO);
  process.await_error("step ");
  std::filesystem::remove_all(path("gone"));
  process.interrupt();
  const Outcome outcome = process.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("cannot write"));
  EXPECT_TRUE(std::filesystem::exists(path("out")));
}

TEST_F(Training, RefusesOutputsThatWouldLoseSomethingBeforeItStarts) {
  const std::string data = file("out.txt", "Mine");
  EXPECT_TRUE(refused(run({"train", "lora", model_, "--data", data, "-o", data}), "would be overwritten"));
  EXPECT_TRUE(refused(run(command("out", {"--checkpoint", path("./out")})), "would be overwritten"));
  EXPECT_TRUE(refused(run(command("out", {"--checkpoint", data})), "out.txt"));
  EXPECT_TRUE(refused(run(command("absent/out", {})), "cannot write"));
  EXPECT_EQ(read_file(data, 1_MB), "Mine");
}

}  // namespace
}  // namespace kinglet::testing
