// Structured replies: JSON Schema constrained decoding, tool calls and thinking.
#include "base/json_value.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/reply_text.h"
#include "runtime/scripted_model.h"
#include "support/schemas.h"

namespace kinglet::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = Event::Kind;

const std::vector<Tool> kTools = {
    {"weather", "Looks outside.",
     R"({"properties": {"town": {"type": "string", "maxLength": 20}}, "required": ["town"]})"},
    {"time"}};

std::vector<Kind> output_kinds(Reply& reply) {
  std::vector<Kind> kinds;
  while (const std::optional<Event> event = reply.next()) {
    if (event->kind != Kind::kProgress && (kinds.empty() || kinds.back() != event->kind))
      kinds.push_back(event->kind);
  }
  return kinds;
}

// The model's second choice after each piece is a digit.
TEST(SchemaReply, ANumberEndsWhereTheModelEndsIt) {
  const Model model = scripted_model({{"{\"width\": ", "640", ", \"height\": ", "480", "}"}});
  const runtime::Engine& engine = *runtime::Access::engine(model);
  const Token digit = unwrap(model.tokenize("0")).at(0);
  const auto reply_under = [&](const std::string& properties) {
    runtime::ReplyText text(engine, {.schema = R"({"properties": {)" + properties + "}}"}, {}, 20);
    for (Token next = Script::kFirstId; !text.is_complete() && next < Script::kFirstId + 5; ++next) {
      std::vector<float> logits(model.info().vocabulary);
      logits[next] = 3;
      logits[digit] = 2;
      logits[Script::kFirstId + 4] += 1;
      runtime::Sampler sampler(engine.cpu_path(), model.info().vocabulary, {.temperature = 0});
      const auto mask = [&](std::span<const float> scores, int count) {
        return text.allowed(engine, scores, count);
      };
      text.push(engine, sampler.sample(logits, {}, mask));
    }
    return std::string(text.text());
  };
  EXPECT_EQ(reply_under(R"("height": {"type": "integer"}, "width": {"type": "integer"})"),
            R"({"width": 640, "height": 480})");
  EXPECT_EQ(reply_under(R"("width": {"type": "integer"})"), R"({"width": 640})");
}

TEST(SchemaReply, FitsUnlessItHitsTheLimitUnderAnySampling) {
  Session session = unwrap(Session::create(open_model("tiny", "8")));
  int finished = 0;
  std::uint64_t seed = 0;
  for (const std::string& schema : sample_schemas()) {
    for (const auto& [top_k, top_p] : {std::pair(1, 1.0F), {40, 0.9F}, {0, 0.9F}, {0, 1.0F}}) {
      Reply reply = unwrap(session.generate(random_tokens(5), {.temperature = 2,
                                                               .top_k = top_k,
                                                               .top_p = top_p,
                                                               .repetition_penalty = 1.1F,
                                                               .seed = ++seed,
                                                               .max_tokens = 150,
                                                               .schema = schema}));
      drain(reply);
      if (reply.finish_reason() == FinishReason::kLength) continue;
      ++finished;
      EXPECT_EQ(reply.finish_reason(), FinishReason::kStop);
      EXPECT_TRUE(fits_schema(reply.text(), schema)) << reply.text() << " under " << schema;
    }
  }
  EXPECT_GT(finished, 25);
}

TEST(SchemaReply, IsTheSameWithDraftsAndAfterARestore) {
  const Model model = open_model("tiny", "8");
  const ReplyOptions options = {
      .seed = 1, .schema = R"({"items": {"enum": ["wren", "kinglet"]}, "minItems": 12, "maxItems": 12})"};
  Chat plain = unwrap(Chat::create(model, {.session = {.draft = {.lookup = false}}}));
  const Tokens expected = tokens_of(plain.send("Go", options));
  Chat guessing = unwrap(Chat::create(model, {.session = {.draft = {.lookup = true}}}));
  Reply reply = unwrap(guessing.send("Go", options));
  while (reply.tokens().size() < 30) reply.next();
  unwrap(restore(plain, saved(guessing)));
  EXPECT_EQ(tokens_of(plain.resume()), expected);
  drain(reply);
  EXPECT_EQ(copy_of(reply.tokens()), expected);
}

TEST(SchemaReply, ContinuesFromWhereTheLimitCutIt) {
  Chat chat = unwrap(Chat::create(open_model("tiny", "8")));
  const std::string schema = R"({"items": {"maxLength": 3}, "minItems": 6, "maxItems": 6})";
  tokens_of(chat.send("Go", {.seed = 1, .max_tokens = 9, .schema = schema}));
  EXPECT_FALSE(fits_schema(chat.messages().back().content, schema));
  EXPECT_TRUE(fails(chat.continue_reply({.schema = R"({"type": "null"})"}), ErrorCode::kInvalidArgument,
                    "not the start of JSON"));
  tokens_of(chat.continue_reply({.seed = 1, .schema = schema}));
  EXPECT_TRUE(fits_schema(chat.messages().back().content, schema)) << chat.messages().back().content;
}

TEST(SchemaReply, BadOptionsChangeNothing) {
  Chat chat = unwrap(Chat::create(open_model("tiny", "8")));
  EXPECT_TRUE(
      fails(chat.send("Go", {.schema = R"({"contains": {}})"}), ErrorCode::kUnsupported, R"("contains")"));
  EXPECT_TRUE(fails(chat.send("Go", {.stop = {"}"}, .schema = "{}"}), ErrorCode::kInvalidArgument, "stop"));
  EXPECT_TRUE(fails(chat.send("Go", {.tool_choice = ToolChoice::kRequired}), ErrorCode::kInvalidArgument,
                    "no tools"));
  EXPECT_THAT(chat.messages(), IsEmpty());
}

TEST(Tools, CallsAreSplitFromTheTextAndStayInTheHistory) {
  const std::string arguments = R"({"town": "}</tool_call>\"<"})";
  const Model model =
      scripted_model({{"One moment.<tool", "_call>\n{\"name\": \"weather\", \"arguments\": ", arguments,
                       "}\n</tool_call>\n", R"(<tool_call>{"name":"time","arguments":{}}</tool_call>)"}});
  Chat chat = unwrap(Chat::create(model, {.tools = kTools}));
  Reply reply = unwrap(chat.send("Go", {.temperature = 0}));
  EXPECT_THAT(output_kinds(reply), ElementsAre(Kind::kText, Kind::kToolCall, Kind::kEnd));
  ASSERT_EQ(reply.tool_calls().size(), 2);
  const std::string first = reply.tool_calls()[0].id;
  const std::string second = reply.tool_calls()[1].id;
  EXPECT_NE(first, second);
  const Message expected = {
      "assistant", "One moment.", "", {{"weather", arguments, first}, {"time", "{}", second}}};
  EXPECT_EQ(chat.messages().back(), expected);
  EXPECT_THAT(reply.tool_calls(), ::testing::ElementsAreArray(expected.tool_calls));
  EXPECT_TRUE(fails(chat.continue_reply(), ErrorCode::kInvalidArgument, "its result must come next"));

  Chat other = unwrap(Chat::create(model, {.tools = kTools}));
  unwrap(restore(other, saved(chat)));
  EXPECT_EQ(other.messages().back(), expected);
  tokens_of(other.regenerate({.temperature = 0, .max_tokens = 9, .tool_choice = ToolChoice::kNone}));
  EXPECT_THAT(other.messages().back().tool_calls, IsEmpty());
  EXPECT_THAT(other.messages().back().content, ::testing::Not(HasSubstr("<tool_call>")));
}

TEST(Tools, ARequiredCallFitsItsSchemaWhateverTheModel) {
  Chat chat = unwrap(Chat::create(open_model("tiny", "8"), {.tools = {kTools[0]}}));
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    unwrap(chat.set_messages({}));
    Reply reply =
        unwrap(chat.send("Go", {.seed = seed, .max_tokens = 200, .tool_choice = ToolChoice::kRequired}));
    drain(reply);
    EXPECT_EQ(reply.text(), "");
    ASSERT_FALSE(reply.tool_calls().empty());
    for (const ToolCall& call : reply.tool_calls())
      EXPECT_TRUE(fits_schema(call.arguments, kTools[0].parameters));
  }
}

TEST(Tools, ANamedOneIsCalledOnceEvenAfterARestore) {
  const Model model = open_model("tiny", "8");
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const Tool& tool = kTools[seed % 2];
    Chat chat = unwrap(Chat::create(model, {.tools = kTools}));
    Reply reply = unwrap(chat.send("Go", {.seed = seed, .max_tokens = 200, .tool_name = tool.name}));
    Chat other = unwrap(Chat::create(model, {.tools = kTools}));
    unwrap(restore(other, saved(chat)));
    drain(reply);
    EXPECT_EQ(reply.finish_reason(), FinishReason::kStop);
    ASSERT_EQ(reply.tool_calls().size(), 1);
    EXPECT_EQ(reply.tool_calls()[0].name, tool.name);
    EXPECT_EQ(tokens_of(other.resume()), copy_of(reply.tokens()));
  }
  Chat chat = unwrap(Chat::create(model, {.tools = kTools}));
  EXPECT_TRUE(fails(chat.send("Go", {.tool_name = "tide"}), ErrorCode::kInvalidArgument, "no tool has"));
  EXPECT_TRUE(fails(chat.send("Go", {.tool_choice = ToolChoice::kNone, .tool_name = "time"}),
                    ErrorCode::kInvalidArgument, "forbids"));
}

TEST(Tools, AreCheckedWhenTheChatIsMade) {
  const auto make = [model = open_model("tiny", "8")](std::vector<Tool> tools) {
    return Chat::create(model, {.tools = std::move(tools)});
  };
  EXPECT_TRUE(fails(make({{"a\"b"}}), ErrorCode::kInvalidArgument, "the name of tool 1"));
  EXPECT_TRUE(fails(make({{"a"}, {"a"}}), ErrorCode::kInvalidArgument, "two tools are named a"));
  EXPECT_TRUE(fails(make({{"a", "\xFF"}}), ErrorCode::kInvalidArgument, "the description of a"));
  EXPECT_TRUE(fails(make({{"a", "", R"({"type": "string"})"}}), ErrorCode::kInvalidArgument,
                    "the schema of a allows no object"));
}

const std::vector<std::string> kThought = {"<think>", "\nLet me see.", "</think>", "\n\n[7]"};

TEST(Thinking, IsSplitFromTheText) {
  Chat chat = unwrap(Chat::create(scripted_model({kThought})));
  for (const char* schema : {"", R"({"type": "array"})"}) {
    Reply reply = unwrap(chat.send("Go", {.temperature = 0, .schema = schema}));
    EXPECT_THAT(output_kinds(reply), ElementsAre(Kind::kThinking, Kind::kText, Kind::kEnd));
    EXPECT_EQ(reply.thinking(), "Let me see.");
    EXPECT_EQ(chat.messages().back(), (Message{"assistant", "[7]", "Let me see."}));
  }
}

TEST(Thinking, IsClosedAtItsBudgetEvenAfterARestore) {
  const Model model = scripted_model({{"<think>", "One.", "Two.", "</think>", "[7]"}});
  for (const auto& [budget, thinking] : {std::pair(0, ""), {1, "One."}, {2, "One.Two."}, {9, "One.Two."}}) {
    for (const char* schema : {"", "{}"}) {
      Chat chat = unwrap(Chat::create(model));
      Reply reply = unwrap(chat.send("Go", {.temperature = 0, .schema = schema, .thinking_budget = budget}));
      while (reply.tokens().empty()) reply.next();
      Chat other = unwrap(Chat::create(model));
      unwrap(restore(other, saved(chat)));
      tokens_of(other.resume());
      EXPECT_EQ(other.messages().back(), (Message{"assistant", "[7]", thinking}));
    }
  }
}

TEST(Thinking, IsNotOpenedByATagInTheMiddleOfAText) {
  const Model model = scripted_model({kThought});
  Session session = unwrap(Session::create(model));
  Reply reply = unwrap(session.generate(
      unwrap(model.tokenize("The <think> tag.</think> Or <think> so:\nLet me see.")), {.temperature = 0}));
  drain(reply);
  EXPECT_THAT(reply.text(), HasSubstr("</think>"));
}

TEST(Thinking, MayBeOpenedOrSwitchedOffByTheTemplate) {
  const Model model = scripted_model(
      {kThought, "{{ messages[0].content }}<|im_start|><think>{{ '</think>' if enable_thinking is false }}"});
  for (const bool thinks : {true, false}) {
    Chat chat = unwrap(Chat::create(model, {.thinking = thinks}));
    Reply reply = unwrap(chat.send("Go", {.temperature = 0, .schema = "{}"}));
    drain(reply);
    EXPECT_EQ(reply.thinking(), thinks ? "Let me see." : "");
    EXPECT_EQ(reply.text(), "[7]");
  }
}

TEST(Thinking, IsNotOpenedByAUsersMessageNorShownTwiceAfterARestore) {
  const Model model = scripted_model({kThought});
  Chat chat = unwrap(Chat::create(model));
  Reply reply = unwrap(chat.send("</think><think>", {.temperature = 0}));
  while (reply.thinking().empty()) reply.next();
  Chat other = unwrap(Chat::create(model));
  unwrap(restore(other, saved(chat)));
  Reply resumed = unwrap(other.resume());
  EXPECT_THAT(output_kinds(resumed), ElementsAre(Kind::kText, Kind::kEnd));
  EXPECT_EQ(other.messages().back(), (Message{"assistant", "[7]", "Let me see."}));
}

}  // namespace
}  // namespace kinglet::testing
