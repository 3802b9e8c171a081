// Training data and message files in the formats of API clients, other trainers and spreadsheets.
#include "base/file.h"
#include "base/json_value.h"
#include "program.h"
#include "tools/cli/data/messages_file.h"
#include "tools/cli/data/training_files.h"

namespace kinglet::testing {
namespace {

using namespace std::string_literals;
using cli::RecordKind;
using ::testing::ElementsAre;
using Chats = std::vector<std::vector<Message>>;

class Records : public ProgramTest {
 protected:
  cli::TrainingFiles read(const std::string& name, std::string_view content,
                          RecordKind wanted = RecordKind::kReplies) const {
    return cli::read_training_files({file(name, content)}, wanted);
  }

  TrainingData record(std::string_view json) const { return read("a.json", Json::parse(json).dump()).data; }

  std::string refusal(const std::string& name, std::string_view content,
                      RecordKind wanted = RecordKind::kReplies) const {
    const Result<void> result = guarded([&] { read(name, content, wanted); });
    return result ? "it was read" : result.error().message();
  }
};

TEST_F(Records, APromptAndItsReplyHaveManyNames) {
  for (
      const char* json :
      {R"({"prompt": "Q", "response": "A"})", R"({"question": "Q", "answer": "A", "id": 7})",
       R"({"Input": "Q", "Output": "A"})", R"({"instruction": "Q", "context": "", "response": "A"})",
       R"({"prompt": "Q", "completion": "A", "answer": "other", "label": true})",
       R"({"prompt": "Q", "completion": "A", "messages": null, "text": null})",
       R"({"prompt": [{"role": "user", "content": "Q"}], "completion": [{"role": "assistant", "content": "A"}]})",
       R"({"chosen": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}], "rejected": []})",
       R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "A"}})"})
    EXPECT_EQ(record(json).chats, (Chats{{{"user", "Q"}, {"assistant", "A"}}})) << json;
  EXPECT_EQ(
      record(
          R"({"system_prompt": "S", "question": "Q", "context": "C", "answer": 42, "history": [["P", "B"]]})")
          .chats,
      (Chats{{{"system", "S"}, {"user", "P"}, {"assistant", "B"}, {"user", "Q\n\nC"}, {"assistant", "42"}}}));
}

TEST_F(Records, OnlyWeightedRepliesAndCompletionsAreTrainedOn) {
  const auto masked = [&](std::string_view json) { return record(json).chat_options.at(0).masked; };
  EXPECT_THAT(masked(R"({"system": "S", "messages": [{"role": "user", "content": "Q", "weight": 0},
      {"role": "assistant", "content": "A", "weight": 0}, {"role": "user", "content": "Q"},
      {"role": "assistant", "content": null}, {"role": "user", "content": "Q"},
      {"role": "assistant", "content": "B", "weight": 1}]})"),
              ElementsAre(2, 4));
  EXPECT_THAT(masked(R"({"prompt": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},
      {"role": "user", "content": "Q"}], "completion": "B"})"),
              ElementsAre(1));
}

TEST_F(Records, ToolsAndCallsComeInEachClientsForm) {
  const char* const forms[] = {
      R"({"tools": [{"type": "function", "function": {"name": "count", "parameters": {"type": "object"}}}],
          "parallel_tool_calls": false, "messages": [
          {"role": "developer", "content": [{"type": "text", "text": "S"}]}, {"role": "user", "content": "Q"},
          {"role": "assistant", "content": null, "tool_calls": [
              {"type": "function", "function": {"name": "count", "arguments": "{\"of\": [\"é\", 1]}"}}]},
          {"role": "tool", "content": "{\"n\": 3}"}, {"role": "assistant", "content": "A", "tool_calls": null}]})",
      R"({"functions": [{"name": "count", "parameters": {"type": "object"}}], "messages": [
          {"role": "system", "content": "S"}, {"role": "user", "content": "Q"},
          {"role": "assistant", "function_call": {"name": "count", "arguments": {"of": ["é", 1]}}},
          {"role": "function", "name": "count", "content": {"n": 3}}, {"role": "assistant", "content": null, "refusal": "A"}]})",
      R"({"system": "S", "tools": "[{\"name\": \"count\", \"parameters\": {\"type\": \"object\"}}]", "conversations": [
          {"from": "human", "value": "Q"},
          {"from": "function_call", "value": "{\"name\": \"count\", \"arguments\": {\"of\": [\"é\", 1]}}"},
          {"from": "observation", "value": "{\"n\": 3}"}, {"from": "gpt", "value": "A"}]})",
      R"({"system": [{"type": "text", "text": "S"}], "tools": [{"name": "count", "input_schema": {"type": "object"}}], "messages": [
          {"role": "user", "content": "Q"},
          {"role": "assistant", "content": [{"type": "tool_use", "name": "count", "input": {"of": ["é", 1]}}]},
          {"role": "user", "content": [{"type": "tool_result", "content": "{\"n\": 3}"}]},
          {"role": "assistant", "content": [{"type": "text", "text": "A"}]}]})"};
  const std::vector<Message> expected = {{"system", "S"},
                                         {"user", "Q"},
                                         {"assistant", "", "", {{"count", R"({"of": ["é", 1]})"}}},
                                         {"tool", R"({"n": 3})"},
                                         {"assistant", "A"}};
  for (const char* json : forms) {
    const TrainingData data = record(json);
    EXPECT_EQ(data.chats, Chats{expected}) << json;
    ASSERT_EQ(data.chat_options.at(0).tools.size(), 1U);
    EXPECT_EQ(data.chat_options.at(0).tools[0].parameters, R"({"type":"object"})");
    EXPECT_EQ(cli::read_messages(file("chat.json", json)).messages, expected);
  }
  const std::string data = file("tools.json", fmt::format("[{}, {}]", forms[0], forms[2]));
  EXPECT_EQ(run_json({"train", "lora", model_, "--bits", "8", "--data", data, "-o", home_ / "out", "--steps",
                      "2"})["improved"],
            true);
}

TEST_F(Records, PreferencesComeInEachTrainersForm) {
  for (
      const char* json :
      {R"({"question": "Is it", "chosen": "blue", "rejected": "black"})",
       R"({"chosen": "Is it blue", "rejected": "Is it black"})",
       R"({"chosen": "\n\nHuman: Is it\n\nAssistant: blue", "rejected": "\n\nHuman: Is it\n\nAssistant: black"})",
       R"({"conversations": [{"from": "human", "value": "Is it"}], "chosen": {"from": "gpt", "value": "blue"}, "rejected": {"from": "gpt", "value": "black"}})",
       R"({"input": {"messages": [{"role": "user", "content": "Is it"}]}, "preferred_output": [{"role": "assistant", "content": "blue"}], "non_preferred_output": [{"role": "assistant", "content": "black"}]})",
       "Prompt;Chosen;Rejected\nIs it;blue;black\n"}) {
    const std::vector<Preference> pairs = read("pairs", json, RecordKind::kPreferences).preferences;
    ASSERT_EQ(pairs.size(), 1U);
    EXPECT_EQ(pairs[0].messages, (std::vector<Message>{{"user", "Is it"}})) << json;
    EXPECT_EQ(pairs[0].chosen + " " + pairs[0].rejected, "blue black") << json;
  }
}

TEST_F(Records, WhatIsAmbiguousIsNamed) {
  const std::pair<const char*, const char*> records[] = {
      {R"({"problem": "Q", "solution": "So 4.", "answer": "4"})", R"(has both "answer" and "solution")"},
      {R"({"question": "Q", "choices": ["a", "b"], "answer": 1})", R"(has "choices")"},
      {R"({"src": "Q", "tgt": "A"})", R"(but has "src", "tgt")"},
      {R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "weight": 0.5}])",
       "only 0 and 1"},
      {R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "weight": 0}])",
       "no reply to train on"},
      {R"([{"role": "user", "content": [{"type": "image_url"}]}])", R"(part of the type "image_url")"},
      {R"({"system": "S", "messages": [{"role": "system", "content": "T"}]})", "another system message"},
      {R"({"prompt": "Q", "completion": "A", "chat_template_kwargs": {"tone": "dry"}})", R"("tone")"}};
  for (const auto& [json, words] : records) EXPECT_THAT(refusal("a.json", json), ::testing::HasSubstr(words));
  const char* const rendered =
      R"({"prompt": "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n", "chosen": "A", "rejected": "B"})";
  for (const RecordKind wanted : {RecordKind::kRequests, RecordKind::kPreferences})
    EXPECT_THAT(refusal("a.json", rendered, wanted), ::testing::HasSubstr("chat template already"));
  const std::string other =
      file("other.jsonl", "{\"text\": \"Plain.\"}\n\n{\"text\": \"[INST] Q [/INST] A\"}");
  EXPECT_TRUE(refused(run({"train", "lora", model_, "--bits", "8", "--data", other, "-o", home_ / "out"}),
                      "other.jsonl: line 3: it has been through another"));
}

TEST_F(Records, ATableIsReadByItsColumns) {
  const Chats expected = {{{"user", "Wren, or \"rook\"?"}, {"assistant", "A wren;\n\nsmall."}},
                          {{"user", "Q"}, {"assistant", "42"}}};
  const std::pair<const char*, const char*> tables[] = {
      {"a.csv", "prompt,completion\n\"Wren, or \"\"rook\"\"?\",\"A wren;\n\nsmall.\"\nQ,42"},
      {"b.CSV",
       "\xEF\xBB\xBFsep=;\r\nPrompt;Completion;;\r\n\"Wren, or \"\"rook\"\"?\";\"A "
       "wren;\r\n\r\nsmall.\";;\r\n;;;\r\nQ;42;;\r\n"},
      {"c.tsv",
       "id\tanswer\tquestion\n1\t\"A wren;\n\nsmall.\"\tWren, or "
       "\"rook\"?\n\nid\tanswer\tquestion\n2\t42\tQ\n"},
      {"d.csv", "My birds\n\nprompt, response\n\"Wren, or \"\"rook\"\"?\", \"A wren;\n\nsmall.\"\nQ , 42\n"},
      {"piped", ",instruction,input,output\n0,\"Wren, or \"\"rook\"\"?\",,\"A wren;\n\nsmall.\"\n1,Q,,42\n"}};
  for (const auto& [name, content] : tables) EXPECT_EQ(read(name, content).data.chats, expected) << name;
  EXPECT_EQ(read("a.tsv", "prompt\tcompletion\n\"Hi\", I said\t  indented\n").data.chats,
            (Chats{{{"user", "\"Hi\", I said"}, {"assistant", "  indented"}}}));
  EXPECT_EQ(read("a.csv", "text\nOne, two\n\"Three\nfour\"\n").data.texts,
            (Words{"One, two", "Three\nfour"}));
  EXPECT_EQ(read("a.csv", R"(messages
"[{""role"": ""user"", ""content"": ""Q""}, {""role"": ""assistant"", ""content"": ""42""}]")")
                .data.chats,
            Chats{expected[1]});
  EXPECT_EQ(read("a.txt", "A question, and an answer\n").data.texts.size(), 1U);
}

TEST_F(Records, ABadTableIsRefusedByItsLine) {
  const std::pair<const char*, const char*> tables[] = {
      {"Q,A\nR,B\n", "no header that names its columns"},
      {"prompt,completion\n", "no rows"},
      {"prompt,Prompt,completion\na,b,c\n", "two columns named prompt"},
      {"prompt,completion\n\"a\nb\",c\nd,e,f\n", "line 4 has more cells"},
      {"prompt,completion\na,b\nc\n", "line 3 has 1 of the header's 2"},
      {"prompt,completion\na,\n", R"(line 2 needs a "completion")"},
      {"prompt,completion\na,\"b\nc,d\n", "line 2 opens a quote"},
      {"prompt,completion\n\"a\" b,c\n", "line 2 has text after"},
      {"prompt,completion,label\na,b,FALSE\n", "excludes it from training"},
      {"messages\n\"[{'role': 'user', 'content': 'Q'}]\"\n", "as Python prints it"}};
  for (const auto& [content, words] : tables)
    EXPECT_THAT(refusal("a.csv", content), ::testing::HasSubstr(words));
}

TEST_F(Records, OtherFormatsAreRefusedByName) {
  const std::tuple<const char*, std::string, const char*> files[] = {
      {"notes.txt", "{\\rtf1\\ansi A wren.}", "RTF"},
      {"notes", "%PDF-1.7\n%\xE2\xE3", "PDF"},
      {"notes.DOCX", "PK\x03\x04", "DOCX"},
      {"rows.csv", "PK\x03\x04\x14", "XLSX"},
      {"train", "PAR1\x15\x04", "Parquet"},
      {"a.jsonl", "\x1F\x8B\x08", "gzip"},
      {"page.txt", "\n<!DOCTYPE HTML><p>Hi", "HTML"},
      {"a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "LFS"},
      {"a.bin", "text\0\0\0more"s, "binary"}};
  for (const auto& [name, content, format] : files)
    EXPECT_THAT(refusal(name, content), ::testing::HasSubstr(format));
  EXPECT_TRUE(refused(run({"chat", model_, "--messages", file("chat.json", "{\\rtf1 [] }")}), "RTF"));
}

}  // namespace
}  // namespace kinglet::testing
