// Each family's tool-call and thinking format, under short templates that write the same forms as theirs.
#include <random>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/reply_text.h"
#include "runtime/scripted_model.h"
#include "runtime/transcript.h"
#include "support/schemas.h"

namespace kinglet::testing {
namespace {

struct CallDialect {
  const char* name;
  std::vector<std::string> tokens;
  std::string calls;    // Jinja for the calls of message `m`
  std::string example;  // kRing, as the model writes it
  std::string tools = "{{ tools | tojson if tools }}";
};

const Tool kRingTool = {"ring", "Rings.",
                        R"({"properties": {"bell": {"type": "string"}, "how": {"type": "object"},
    "loud": {"type": "boolean"}, "times": {"type": "array"}}})"};
const ToolCall kRing = {"ring", R"({"bell": "7", "how": {"a": null}, "loud": true, "times": [1.5, "x"]})"};

std::string for_each_call(const std::string& body) {
  return "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + body + "{% endfor %}";
}

CallDialect gemma_dialect(const char* name, const std::string& open, const std::string& close,
                          const std::string& quote, const std::string& end) {
  const std::string macro =
      "{% macro v(x) %}{% if x is string %}" + quote + "{{ x }}" + quote +
      "{% elif x is mapping %}{{ '{' }}{% for k in x %}{{ k }}:{{ v(x[k]) }}{{ ',' if not loop.last }}{% "
      "endfor %}}"
      "{% elif x is sequence %}[{% for i in x %}{{ v(i) }}{{ ',' if not loop.last }}{% endfor %}]"
      "{% elif x is none %}None{% else %}{{ x | tojson }}{% endif %}{% endmacro %}";
  return {name,
          {open, close, quote, end},
          for_each_call(open + "call:{{ f.name }}{{ v(f.arguments) }}" + close),
          fmt::format("{0}call:ring{{bell:{2}7{2},how:{{a:None}},loud:true,times:[1.5,{2}x{2}]}}{1}", open,
                      close, quote),
          macro + "{{ tools | tojson if tools }}"};
}

std::vector<CallDialect> call_dialects() {
  const std::vector<std::string> lfm2 = {"<|tool_call_start|>", "<|tool_call_end|>"};
  return {
      {"Llama 3.2",
       {"<|python_tag|>"},
       for_each_call(R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})"),
       R"({"name": "ring", "parameters": )" + kRing.arguments + "}"},
      {"Ministral 3",
       {"[TOOL_CALLS]", "[ARGS]"},
       for_each_call("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
       "[TOOL_CALLS]ring[ARGS]" + kRing.arguments},
      {"Phi-4-mini",
       {"<|tool_call|>", "<|/tool_call|>"},
       "",
       R"(<|tool_call|>[{"name": "ring", "arguments": )" + kRing.arguments + "}]<|/tool_call|>",
       "{{ messages[0].tools }}"},
      {"Qwen3.5",
       {"<tool_call>", "</tool_call>"},
       for_each_call(
           "<tool_call>\n<function={{ f.name }}>\n{% for k, x in f.arguments | items %}<parameter={{ k }}>\n"
           "{{ x | tojson if x is iterable and x is not string else x }}\n</parameter>\n{% endfor "
           "%}</function>\n</tool_call>"),
       "<tool_call>\n<function=ring>\n<parameter=bell>\n7\n</parameter>\n<parameter=how>\n{\"a\": "
       "null}\n</parameter>\n"
       "<parameter=loud>\nTrue\n</parameter>\n<parameter=times>\n[1.5, "
       "\"x\"]\n</parameter>\n</function>\n</tool_call>"},
      {"LFM2", lfm2, "",
       R"(<|tool_call_start|>[ring(bell="7", how={"a": None}, loud=True, times=[1.5, "x"])]<|tool_call_end|>)"},
      {"LFM2.5", lfm2,
       "{% if m.tool_calls %}<|tool_call_start|>[" +
           for_each_call("{{ f.name }}({% for k, x in f.arguments | items %}{{ k }}="
                         "{% if x is string %}'{{ x }}'{% else %}{{ x | tojson }}{% endif %}{{ ', ' if not "
                         "loop.last }}{% endfor %})"
                         "{{ ', ' if not loop.last }}") +
           "]<|tool_call_end|>{% endif %}",
       R"(<|tool_call_start|>[ring(bell='7', how={"a": null}, loud=true, times=[1.5, "x"])]<|tool_call_end|>)"},
      gemma_dialect("Gemma 4", "<|tool_call>", "<tool_call|>", R"(<|"|>)", "<|tool_response>"),
      gemma_dialect("FunctionGemma", "<start_function_call>", "<end_function_call>", "<escape>",
                    "<start_function_response>")};
}

// At a high temperature it samples all tokens alike.
Model model_of(const CallDialect& dialect) {
  const std::string source =
      dialect.tools + "{% for m in messages %}<|im_start|>{{ m.role }}{{ m.name }}:{{ m.content }}" +
      dialect.calls + "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}";
  return scripted_model({{}, source, dialect.tokens, dialect.tokens});
}

// The tokens that the template makes of `reply`, without the end token.
Tokens rendered_reply(const Model& model, const std::vector<Tool>& tools, const Message& reply) {
  const runtime::Transcript transcript(*runtime::Access::engine(model), tools);
  const std::vector<Message> chat = {{"user", "Go"}, reply};
  const std::string text =
      unwrap(model.detokenize(transcript.encode(0, chat, runtime::Transcript::Ending::kClosed).ids));
  const std::size_t start = text.find("assistant:") + std::string_view("assistant:").size();
  return unwrap(model.tokenize(text.substr(start, text.rfind("<|im_end|>") - start)));
}

// Reads `tokens` as a reply. The mask must allow each.
Message read_reply(const Model& model, const std::vector<Tool>& tools, const Tokens& tokens,
                   const ReplyOptions& options = {}) {
  const runtime::Engine& engine = *runtime::Access::engine(model);
  runtime::ReplyText text(engine, options, {.tools = tools, .is_chat = true}, 999);
  for (const Token token : tokens) {
    std::vector<float> logits(model.info().vocabulary);
    logits[token] = 1;
    const std::span<const std::uint8_t> allowed = text.allowed(engine, logits);
    EXPECT_TRUE(allowed.empty() || allowed[token] == 1) << unwrap(model.detokenize(tokens));
    text.push(engine, token);
  }
  text.finish();
  return {"assistant", std::string(text.text()), std::string(text.thinking()), text.calls(tools)};
}

void expect_same_calls(const std::vector<ToolCall>& actual, const std::vector<ToolCall>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_EQ(actual[index].name, expected[index].name);
    EXPECT_EQ(SortedJson::parse(actual[index].arguments), SortedJson::parse(expected[index].arguments));
  }
}

TEST(CallFormats, AreDetectedWrittenAndRead) {
  for (const CallDialect& dialect : call_dialects()) {
    SCOPED_TRACE(dialect.name);
    const Model model = model_of(dialect);
    const Tokens tokens = rendered_reply(model, {kRingTool}, {"assistant", "", "", {kRing}});
    EXPECT_EQ(unwrap(model.detokenize(tokens)), dialect.example);
    for (const ToolChoice choice : {ToolChoice::kAuto, ToolChoice::kRequired})
      expect_same_calls(read_reply(model, {kRingTool}, tokens, {.tool_choice = choice}).tool_calls, {kRing});
    EXPECT_TRUE(read_reply(model, {kRingTool}, {tokens.begin(), tokens.end() - 1}).tool_calls.empty());
    if (runtime::Access::engine(model)->chat_format().calls->is_whole_reply) continue;

    const Message two = {"assistant", "Now.", "", {kRing, {"ring", "{}"}}};
    const Message read = read_reply(model, {kRingTool}, rendered_reply(model, {kRingTool}, two));
    EXPECT_EQ(read.content, two.content);
    expect_same_calls(read.tool_calls, two.tool_calls);
    EXPECT_EQ(read_reply(model, {kRingTool}, unwrap(model.tokenize("[1]")), {.schema = "{}"}).content, "[1]");
  }
}

TEST(CallFormats, AnyStringSurvivesTheTemplate) {
  const std::string pieces[] = {"a", " ", "'", "\"", "\\", "\n",   "\t", "é", "<",
                                "|", ">", ",", ")]", "}",  "None", "7",  ":", "="};
  std::mt19937 random(1);
  for (const CallDialect& dialect : call_dialects()) {
    SCOPED_TRACE(dialect.name);
    const Model model = model_of(dialect);
    for (int attempt = 0; attempt < 30; ++attempt) {
      std::string text;
      for (auto left = random() % 8; left > 0; --left) text += pieces[random() % std::size(pieces)];
      const Json arguments = {{"bell", text}, {"how", {{"k", Json::array({text, false})}}}};
      const Message reply = {"assistant", "", "", {{"ring", arguments.dump()}}};
      expect_same_calls(read_reply(model, {kRingTool}, rendered_reply(model, {kRingTool}, reply)).tool_calls,
                        reply.tool_calls);
    }
  }
}

TEST(CallFormats, ACallFitsItsSchemaUnderAnySamplingAndAfterARestore) {
  const std::vector<Tool> tools = {
      {"f"}, {"f.g", "", R"({"properties": {"a": {"type": "string", "minLength": 1, "maxLength": 5},
      "ab": {"enum": ["1", 2, null, "it's"]}, "c": {"items": {"type": "boolean"}, "maxItems": 2}}, "required": ["a", "ab"]})"}};
  for (const CallDialect& dialect : call_dialects()) {
    SCOPED_TRACE(dialect.name);
    const Model model = model_of(dialect);
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      Chat chat = unwrap(Chat::create(model, {.tools = tools}));
      Reply reply = unwrap(chat.send(
          "Go", {.temperature = 50, .top_k = 0, .seed = seed, .max_tokens = 400, .tool_name = "f.g"}));
      drain(reply);
      ASSERT_EQ(reply.tool_calls().size(), 1);
      EXPECT_TRUE(fits_schema(reply.tool_calls()[0].arguments, tools[1].parameters))
          << reply.tool_calls()[0].arguments;

      Reply again =
          unwrap(chat.regenerate({.temperature = 50, .seed = seed, .max_tokens = 400, .tool_name = "f.g"}));
      Chat other = unwrap(Chat::create(model, {.tools = tools}));
      unwrap(restore(other, saved(chat)));
      const Tokens resumed = tokens_of(other.resume());
      drain(again);
      EXPECT_EQ(resumed, copy_of(again.tokens()));
    }
  }
}

TEST(CallFormats, MessagesCannotForgeTheirMarkers) {
  for (const CallDialect& dialect : call_dialects()) {
    SCOPED_TRACE(dialect.name);
    const Model model = model_of(dialect);
    const runtime::Transcript transcript(*runtime::Access::engine(model), {kRingTool});
    const auto structure = [&](const std::string& text) {
      const std::vector<Message> chat = {
          {"user", text}, {"assistant", "", "", {{"ring", Json{{"bell", text}}.dump()}}}, {"tool", text}};
      Tokens ids = transcript.encode(0, chat, runtime::Transcript::Ending::kGenerationPrompt).ids;
      const std::string prompt = unwrap(model.detokenize(ids));
      EXPECT_THAT(prompt, ::testing::HasSubstr("toolring:"));
      if (dialect.example.find("</parameter>") != std::string::npos) {
        EXPECT_EQ(prompt.find("</parameter>"), prompt.rfind("</parameter>"));
      }
      std::erase_if(ids, [](Token token) { return token < Script::kFirstId; });
      return ids;
    };
    EXPECT_EQ(structure(dialect.example), structure("Hi"));
  }
}

TEST(CallFormats, BareJsonIsACallOnlyAtTheStart) {
  const Model model = model_of(call_dialects()[0]);
  for (const char* text : {R"(So {"name": "Bob"})", R"({"names": 1})", R"({"na)"})
    EXPECT_EQ(read_reply(model, {kRingTool}, unwrap(model.tokenize(text))), (Message{"assistant", text}));
  Chat chat = unwrap(Chat::create(model, {.tools = {kRingTool}}));
  EXPECT_TRUE(fails(chat.send("Go", {.schema = "{}"}), ErrorCode::kUnsupported, "bare JSON"));
}

TEST(CallFormats, TextThatWouldEndTheTurnAfterTheResultsWaits) {
  CallDialect dialect = call_dialects().back();
  const std::vector<Message> chat = {{"user", "Go"}, {"assistant", "Now.", "", {kRing}}, {"tool", "Rung."}};
  for (const bool is_after_results : {false, true}) {
    if (is_after_results) dialect.calls += "{{ loop.previtem.content if m.role == 'tool' }}";
    const Model model = model_of(dialect);
    const runtime::Transcript transcript(*runtime::Access::engine(model), {kRingTool});
    const Tokens prompt = transcript.encode(0, chat, runtime::Transcript::Ending::kGenerationPrompt).ids;
    EXPECT_EQ(unwrap(model.detokenize(prompt)).find("Now.") == std::string::npos, is_after_results);
  }
}

TEST(CallFormats, RefuseANameThatTheyCannotWrite) {
  EXPECT_TRUE(fails(Chat::create(model_of(call_dialects().back()),
                                 {.tools = {{"f", "", R"({"properties": {"a:b": {}}})"}}}),
                    ErrorCode::kUnsupported, "a:b"));
}

TEST(CallFormats, AnUnknownOneGetsTheDefault) {
  CallDialect dialect = call_dialects()[1];
  dialect.calls =
      for_each_call("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}");
  EXPECT_TRUE(runtime::Access::engine(model_of(dialect))->chat_format().is_default());
}

TEST(CallFormats, AReplyThatBeganInTheDefaultKeepsIt) {
  const Model model = model_of(call_dialects()[4]);
  const runtime::Engine& engine = *runtime::Access::engine(model);
  const std::vector<Tool> tools = {kRingTool};
  runtime::ReplyText text(engine, {}, {.tools = tools, .is_chat = true, .has_own_format = false}, 99);
  for (const Token token :
       unwrap(model.tokenize(R"(<tool_call>{"name": "ring", "arguments": {}}</tool_call>)")))
    text.push(engine, token);
  expect_same_calls(text.calls(tools), {{"ring", "{}"}});
}

struct ThinkingDialect {
  std::vector<std::string> pieces;
  std::string opening;
  std::string closing;
};

TEST(ThinkingFormats, AreSplitLimitedAndContinued) {
  const ThinkingDialect dialects[] = {
      {{"<|channel>", "thought", "One.", "Two.", "<channel|>", "Yes"}, "<|channel>thought\n", "\n<channel|>"},
      {{"[THINK]", "One.", "Two.", "[/THINK]", "Yes"}, "[THINK]", "[/THINK]"}};
  for (const auto& [pieces, opening, closing] : dialects) {
    SCOPED_TRACE(opening);
    const std::string source = "{% if false %}" + opening + closing +
                               "{% endif %}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>"
                               "{% endfor %}{% if add_generation_prompt %}<|im_start|>{% endif %}";
    const Model model = scripted_model({pieces, source, {pieces[0], pieces[pieces.size() - 2]}});
    Chat chat = unwrap(Chat::create(model));
    tokens_of(chat.send(opening, {.temperature = 0}));
    EXPECT_EQ(chat.messages().back(), (Message{"assistant", "Yes", "One.Two."}));
    tokens_of(chat.regenerate({.temperature = 0, .thinking_budget = 1}));
    EXPECT_EQ(chat.messages().back(), (Message{"assistant", "Yes", "One."}));

    const std::vector<Message> messages = {{"user", "Go"}, chat.messages().back()};
    const Tokens closed = runtime::Transcript(*runtime::Access::engine(model))
                              .encode(0, messages, runtime::Transcript::Ending::kClosed)
                              .ids;
    EXPECT_THAT(unwrap(model.detokenize(closed)),
                ::testing::EndsWith(fmt::format("{}One.{}Yes<|im_end|>", opening, closing)));
    EXPECT_EQ(std::ranges::count(closed, Script::kFirstId), 1);
    unwrap(chat.set_messages(std::vector<Message>{{"user", "Go"}, {"assistant", "", "One."}}));
    tokens_of(chat.continue_reply({.temperature = 0}));
    EXPECT_EQ(chat.messages().back(), (Message{"assistant", "Yes", "One.Two."}));
  }
}

TEST(ThinkingFormats, ATemplateMayOpenTheChannel) {
  const Model model = scripted_model(
      {{"<|channel>", "thought", "One.", "<channel|>", "Yes"}, "{{ messages[0].content }}<|channel>thought"});
  Chat chat = unwrap(Chat::create(model));
  tokens_of(chat.send("Go", {.temperature = 0}));
  EXPECT_EQ(chat.messages().back(), (Message{"assistant", "Yes", "One."}));
}

}  // namespace
}  // namespace kinglet::testing
