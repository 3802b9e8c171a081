// Speculative decoding on the command line: train draft, convert-draft, --draft and eval draft.
#include <gmock/gmock.h>
#include <unistd.h>

#include <thread>

#include "base/file.h"
#include "base/json_value.h"
#include "program.h"
#include "support/drafters.h"
#include "support/drafts.h"

namespace kinglet::testing {
namespace {

using ::testing::HasSubstr;

class Drafts : public ProgramTest {
 protected:
  std::string path(const std::string& name) const { return outputs_ / name; }

  std::string packed() const {
    std::filesystem::copy_file(packed_path("tiny", "4"), path("tiny.kinglet"));
    return path("tiny.kinglet");
  }

  Words training(const std::string& model, const std::string& tokens) const {
    return {"train",
            "draft",
            model,
            "--tokens",
            tokens,
            "--passes",
            "3",
            "--data",
            file("asks.jsonl", "{\"prompt\": \"A wren?\"}\n{\"turns\": [\"A rook?\"]}\n"),
            "--data",
            file("notes.txt", "The wren sings. The rook caws. The owl hoots.")};
  }

  static Words chat(const std::string& model, const std::string& draft) {
    return {"chat", model, "-p", "a b c a b c a b", "--seed", "4", "--max-tokens", "50", "--draft", draft};
  }

 private:
  TempFolder outputs_;
};

TEST_F(Drafts, AutoFindsWhatTrainingWroteAndNoDraftChangesAReply) {
  for (const std::string& model : {packed(), model_}) {
    EXPECT_FALSE(run_json({"info", model}).contains("draft_bytes"));
    const Json trained = run_json(training(model, "3000"));
    EXPECT_LT(trained["held_out_after"], trained["held_out_before"]);
    EXPECT_GT(trained["tokens_per_s"], 0);
    EXPECT_EQ(run_json({"info", model})["draft_bytes"], trained["bytes"]);
    EXPECT_FALSE(run_json({"info", model, "--draft", "lookup"}).contains("draft_bytes"));
    const Json plain = run_json(chat(model, "off"));
    EXPECT_EQ(plain["guessed_tokens"], 0);
    for (const std::string& draft : Words{"auto", "lookup", trained["path"], model_, path("tiny.kinglet")})
      EXPECT_EQ(run_json(chat(model, draft))["ids"], plain["ids"]) << draft;
  }
}

TEST_F(Drafts, AutoFindsAConvertedDrafter) {
  const std::string qwen = drafter_folder("mtp");
  const std::string gemma = path("gemma.kinglet");
  const std::string assistant = drafter_folder("assistant");
  unwrap(pack(drafter_target("assistant").folder(), gemma, {.bits = "4", .ngram_table = false}));
  for (const Words& words :
       {Words{"convert-draft", qwen}, Words{"convert-draft", gemma, "--from", assistant}}) {
    const Json converted = run_json(words);
    EXPECT_EQ(run_json({"info", words[1]})["draft_bytes"], converted["bytes"]);
    EXPECT_EQ(run_json(chat(words[1], "auto"))["ids"], run_json(chat(words[1], "off"))["ids"]);
  }
  EXPECT_TRUE(refused(run({"convert-draft", gemma}), "Give --from"));
  EXPECT_TRUE(refused(run({"convert-draft", gemma, "--from", qwen}), "for a qwen3_5_text model"));
  EXPECT_TRUE(refused(run({"convert-draft", gemma, "--from", assistant, "-o", gemma}), "overwritten"));
}

TEST_F(Drafts, AutoFindsACachedDraftAndDropsOneThatHasNoRoom) {
  run_json(training(model_, "500"));
  const std::string model = packed();
  EXPECT_TRUE(run_json({"info", model}).contains("draft_bytes"));
  Words words = chat(model, "auto");
  words.insert(words.end(),
               {"--memory", run_json({"info", model, "--draft", "off"})["memory_least"].dump() + "B"});
  const Outcome outcome = run(words);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("no room for it"));
}

TEST_F(Drafts, TrainingResumesAfterAnInterrupt) {
  const std::string model = packed();
  Process process(training(model, "100000000"), STDIN_FILENO);
  while (!std::filesystem::exists(path("tiny.draft.work/replies-00000")))
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  process.interrupt();
  const Outcome outcome = process.finish();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_THAT(outcome.err, HasSubstr("resumes from " + path("tiny.draft.work")));
  EXPECT_FALSE(std::filesystem::exists(path("tiny.draft")));
  const Json first = run_json(training(model, "100"));
  EXPECT_GT(first["tokens"], 8000);
  const Json second = run_json(training(model, "100"));
  EXPECT_EQ(second["steps"], first["steps"]);
  EXPECT_EQ(second["held_out_after"], first["held_out_after"]);
}

TEST_F(Drafts, RefusesWhatCannotDraft) {
  const std::string model = packed();
  EXPECT_TRUE(refused(run(chat(model, "lokup")), "Give off, lookup, auto"));
  EXPECT_TRUE(refused(run(chat(model, "some/where.draft")), "no such file"));
  EXPECT_TRUE(refused(run(chat(model, draft_path("ragged"))), "trained on the checkpoint"));
  EXPECT_TRUE(refused(run(chat(model, packed_path("ragged", "4"))), "cannot draft for"));
  EXPECT_TRUE(refused(run(chat(model, file("notes.txt", "no draft"))), "notes.txt"));
  Words words = training(model, "100");
  words.insert(words.end(), {"--layers", "2"});
  EXPECT_TRUE(refused(run(words), "from 0 to 1"));
  words.end()[-2] = "-o";
  words.back() = model;
  EXPECT_TRUE(refused(run(words), "would be overwritten"));

  std::filesystem::copy_file(draft_path("ragged"), path("tiny.draft"));
  const Outcome stale = run(chat(model, "auto"));
  EXPECT_EQ(stale.out, run(chat(model, "off")).out);
  EXPECT_THAT(stale.err, HasSubstr("going on without the draft"));
}

TEST_F(Drafts, EvalReportsEachGroupAndDraft) {
  const std::string prompts =
      file("prompts.jsonl",
           "\xEF\xBB\xBF{\"category\": \"writing\", \"turns\": [\"a b a b\", \"more\"]}\r\n\r\n"
           "{\"category\": \"Coding\", \"turns\": [\"c d\"]}\r\n"
           "{\"category\": \"stem\", \"turns\": [\"e\"]}\r\n"
           "{\"category\": \"qa\", \"prompt\": \"f\"}");
  const Words words = {
      "eval",         "draft", model_,    "--data", prompts,   "--prompts",        "2",
      "--max-tokens", "30",    "--draft", "off",    "--draft", draft_path("tiny"), "--alone"};
  const Json drafts = run_json(words)["drafts"];
  ASSERT_EQ(drafts.size(), 3);
  EXPECT_EQ(drafts[0]["extra_bytes"], 0);
  EXPECT_EQ(drafts[0]["overall"]["tokens_per_pass"], 1);
  EXPECT_GT(drafts[1]["extra_bytes"], std::filesystem::file_size(draft_path("tiny")));
  EXPECT_EQ(drafts[2]["lookup"], false);
  for (const Json& draft : drafts) {
    EXPECT_EQ(draft["groups"]["mt_bench"]["prompts"], 2);
    EXPECT_EQ(draft["groups"]["qa"]["prompts"], 1);
    EXPECT_EQ(draft["overall"]["identical"], 3);
    EXPECT_EQ(draft["overall"]["tokens"], drafts[0]["overall"]["tokens"]);
  }
  EXPECT_THAT(run(words).out, HasSubstr("without lookup"));
  EXPECT_TRUE(refused(run({"eval", "draft", model_, "--data", file("a.txt", "words")}), "only prompts"));
  EXPECT_TRUE(
      refused(run({"eval", "draft", model_, "--data", file("b.jsonl", R"({"turns": [1]})")}), "line 1"));
}

}  // namespace
}  // namespace kinglet::testing
