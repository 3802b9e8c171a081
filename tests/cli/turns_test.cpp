// `chat --session` loses no turn to concurrent commands, signals or closed pipes, and reports failed turns.
#include <list>

#include "base/json_value.h"
#include "chat_fixture.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

class SavedTurns : public ChatProgram {
 protected:
  std::string tools_ =
      file("tools.json", R"([{"name": "time", "parameters": {"additionalProperties": false}}])");
};

TEST_F(SavedTurns, CommandsAtOnceKeepEveryTurnByAnyOfTheFilesNames) {
  const std::string real = session_;
  const std::string link = home_ / "link.state";
  fs::create_symlink("chat.state", link);
  std::list<Process> processes;
  Words questions;
  for (int index = 0; index < 6; ++index) {
    session_ = index % 2 == 0 ? link : real;
    processes.emplace_back(chat({"-p", questions.emplace_back(std::to_string(index))}),
                           no_input_.descriptor());
  }
  for (Process& process : processes) EXPECT_EQ(process.finish().status, 0);
  EXPECT_THAT(saved("user"), ::testing::UnorderedElementsAreArray(questions));
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_THAT(files_in(home_.path(), "lock"), ::testing::IsEmpty());
}

TEST_F(SavedTurns, AnOpenChatTakesInAnotherCommandsTurnAndDoesNotRetryIt) {
  Pipe input;
  Process open(chat({"--json"}), input.ends[0]);
  cli::write_all(input.ends[1], "A\n");
  open.await_output();
  EXPECT_EQ(run(chat({"-p", "B"})).status, 0);
  cli::write_all(input.ends[1], "/retry\nC\n");
  input.close_end(1);
  EXPECT_THAT(open.finish().err, HasSubstr("nothing was done"));
  EXPECT_THAT(saved("user"), ElementsAre("A", "B", "C"));
}

TEST_F(SavedTurns, AClosedOutputLosesNoneOfTheTurn) {
  const std::string whole = run_json(chat({"-p", "A"}))["text"];
  Pipe output;
  output.close_end(0);
  const InputFile lines(file("lines", "A\nB\n"));
  for (const Words& more : {Words{"-p", "A"}, {"-p", "A", "--json"}, {"-p", "A", "--best-of", "2"}, {}}) {
    fs::remove(session_);
    Process process(chat(more), (more.empty() ? lines : no_input_).descriptor(), output.ends[1]);
    EXPECT_TRUE(refused(process.finish(), "standard output"));
    EXPECT_THAT(saved("assistant"), ElementsAre(whole));
  }
}

TEST_F(SavedTurns, TerminationKeepsTheReplySoFarAndEndsTheChat) {
  for (const int signal : {SIGTERM, SIGHUP}) {
    const InputFile lines(file("lines", "A\nB\n"));
    for (Words more : {Words{"-p", "A"}, {}}) {
      fs::remove(session_);
      const int input = (more.empty() ? lines : no_input_).descriptor();
      more.insert(more.end(), {"--pace", "2"});
      Process process(chat(more, "1000"), input);
      process.await_output();
      process.interrupt(signal);
      process.interrupt(signal);
      const Outcome outcome = process.finish();
      EXPECT_EQ(outcome.status, 128 + signal);
      EXPECT_THAT(saved("assistant"), ElementsAre(outcome.out.substr(0, outcome.out.size() - 1)));
    }
  }
}

TEST_F(SavedTurns, UnfinishedJsonOrAnUnfinishedCallIsAFailure) {
  const std::string schema = file("schema.json", R"({"type": "array", "minItems": 500})");
  const std::vector<std::pair<Outcome, const char*>> outcomes = {
      {run(chat({"-p", "A", "--schema", schema})), "JSON is unfinished because the reply reached its limit"},
      {run(chat({"-p", "A", "--schema", schema, "--json"})), "JSON is unfinished"},
      {run(chat({"-p", "A", "--schema", schema, "--best-of", "2"})), "JSON is unfinished"},
      {run(chat({"--schema", schema}), "A\n"), "JSON is unfinished"},
      {run({"generate", packed_, "-p", "A", "--schema", schema, "--context", "8", "--cache-policy", "full"}),
       "JSON is unfinished because the context is full"},
      {run(chat({"-p", "A", "--tools", tools_, "--tool-choice", "required"})), "tool call is unfinished"}};
  for (const auto& [outcome, words] : outcomes) {
    EXPECT_EQ(outcome.status, 1) << words;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

TEST_F(SavedTurns, ASessionKeepsItsTools) {
  const Json first = run_json(chat({"-p", "A", "--tools", tools_}));
  EXPECT_GE(run_json(chat({"-p", "B"}))["reused_tokens"], first["prompt_tokens"]);
  const Outcome required = run(chat({"-p", "C", "--tool-choice", "required", "--json"}, "400"));
  EXPECT_THAT(required.out, HasSubstr(R"("name":"time")")) << required.err;
  const Outcome without = run(chat({"-p", "D", "--tools", file("none.json", "[]"), "--json"}));
  EXPECT_LT(Json::parse(without.out)["reused_tokens"], 10);
}

TEST_F(SavedTurns, ACallIsRequiredOnlyOfTheAnswerToTheUser) {
  const Words required = {"--tools", tools_, "--tool-choice", "required", "--json"};
  const std::string history = file("history.json", R"([{"role": "user", "content": "A"},
      {"role": "assistant", "content": "", "tool_calls": [{"name": "time", "arguments": {}}]},
      {"role": "tool", "content": "Noon"}])");
  Words answering = chat(required);
  answering.insert(answering.end(), {"--messages", history});
  for (const Outcome& outcome : {run(answering), run(chat(required), "/retry\n")}) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_NE(Json::parse(outcome.out)["text"], "");
  }
  EXPECT_THAT(saved("assistant"), SizeIs(2));
}

}  // namespace
}  // namespace kinglet::testing
