// Decoding allocates nothing, and a failed allocation is a clean error. This is a program of its own, since
// it replaces operator new to count allocations and to make them fail.
#include <atomic>
#include <cstdlib>

#include "base/json_value.h"
#include "format/model_file.h"
#include "kinglet/c.h"
#include "runtime/settings.h"
#include "support/adapters.h"
#include "support/drafters.h"
#include "support/drafts.h"

namespace {

std::atomic<long> allocations = 0;
std::atomic<long> failing = -1;  // the allocation with this number fails
std::atomic<long> live = 0;      // allocated and not yet freed

void* allocate(std::size_t size) {
  if (++allocations == failing) return nullptr;
  ++live;
  return std::malloc(size);
}

void release(void* memory) {
  if (memory != nullptr) --live;
  std::free(memory);
}

}  // namespace

void* operator new(std::size_t size) {
  if (void* memory = allocate(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { release(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { release(memory); }

namespace kinglet::testing {
namespace {

TEST(Allocation, NoneWhileAReplyRuns) {
  for (const char* bits : {"4", "f32"}) {
    for (const int top_k : {0, 40}) {
      Session session = unwrap(Session::create(open_model("ragged", bits, {.threads = 2})));
      const long at_start = allocations;
      Reply reply = unwrap(session.generate(
          random_tokens(240),
          {.top_k = top_k, .repetition_penalty = 1.1F, .seed = 2, .max_tokens = 50, .stop = {"never said"}}));
      const long before = allocations;
      while (reply.next()) {
      }
      EXPECT_EQ(allocations - before, 0);
      EXPECT_GT(before, at_start);  // so the counter works
      EXPECT_EQ(reply.tokens().size(), 50U);
    }
  }
}

TEST(Allocation, NoneUnderASchema) {
  Session session = unwrap(Session::create(open_model("ragged", "4", {.threads = 2})));
  Reply reply = unwrap(
      session.generate(random_tokens(9), {.seed = 1, .max_tokens = 80, .schema = R"({"minItems": 99})"}));
  const long before = allocations;
  while (reply.next()) {
  }
  EXPECT_EQ(allocations - before, 0);
  EXPECT_EQ(reply.tokens().size(), 80U);
}

TEST(Allocation, NoneUnderAGrammarAndABias) {
  Session session = unwrap(Session::create(open_model("ragged", "4", {.threads = 2})));
  Reply reply = unwrap(session.generate(
      random_tokens(9), {.seed = 1,
                         .max_tokens = 40,
                         .grammar = "root ::= \"king \" word{99}\nword ::= [a-z]{4} \" \" | \"(\" word \")\"",
                         .logit_bias = {{1, 1}}}));
  const long before = allocations;
  while (reply.next()) {
  }
  EXPECT_EQ(allocations - before, 0);
  EXPECT_EQ(reply.tokens().size(), 40U);
}

TEST(Allocation, AnyThatFailsInTheCInterfaceIsAnError) {
  kinglet_model_options options = kinglet_default_model_options();
  options.threads = 1;
  kinglet_model model;
  ASSERT_EQ(kinglet_model_open(packed_path("tiny", "8").c_str(), &options, &model), KINGLET_OK);
  kinglet_reply_options reply_options = kinglet_default_reply_options();
  reply_options.schema = R"({"enum": ["a reply that is too long for a string's own room"]})";
  long number = 0;
  for (kinglet_status status = KINGLET_OUT_OF_MEMORY; status != KINGLET_OK;) {
    kinglet_chat chat = {};
    kinglet_reply reply = {};
    kinglet_event event = {};
    event.size = sizeof event;
    failing = allocations + ++number;
    status = kinglet_chat_create(model, nullptr, &chat);
    if (status == KINGLET_OK) status = kinglet_chat_send(chat, "Hi", 2, &reply_options, &reply);
    while (status == KINGLET_OK && event.kind != KINGLET_EVENT_END)
      status = kinglet_reply_next(reply, &event);
    const bool has_failed = allocations >= failing.exchange(-1);
    ASSERT_TRUE(status == KINGLET_OK || status == KINGLET_OUT_OF_MEMORY)
        << number << ": " << kinglet_last_error();
    if (has_failed) status = KINGLET_OUT_OF_MEMORY;
    kinglet_reply_close(reply);
    kinglet_chat_close(chat);
  }
  EXPECT_GT(number, 100);
  kinglet_model_close(model);
}

TEST(Allocation, AnyThatFailsInReadingAFileIsAnError) {
  const std::filesystem::path path = packed_path("gemma3", "8");
  const Model model = open_model("ragged", "8", {.threads = 1});
  const std::function<bool()> readers[] = {
      [&] { return static_cast<bool>(Model::open(path, {.threads = 1})); },
      [&, folder = data_path("gguf")] { return static_cast<bool>(Adapter::open(model, folder)); },
      [&, file = data_path("gguf/adapter.gguf")] { return static_cast<bool>(Adapter::open(model, file)); }};
  for (const auto& read : readers) {
    int failures = 0;
    for (long number = 1;; ++number) {
      failing = allocations + number;
      failures += read() ? 0 : 1;
      if (allocations < failing.exchange(-1)) break;
    }
    EXPECT_GT(failures, 100);
    EXPECT_TRUE(read());
  }
}

// Fails each of the body's allocations in turn, and returns how many there were.
long expect_no_leak_on_failure(const std::function<void()>& body) {
  body();  // for what is allocated once
  for (long number = 1;; ++number) {
    const long before = live;
    failing = allocations + number;
    try {
      body();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is what the test provokes
    }
    const bool has_failed = allocations >= failing.exchange(-1);
    const long leaked = live - before;
    EXPECT_EQ(leaked, 0) << "when allocation " << number << " fails";
    if (!has_failed || leaked != 0) return number;
  }
}

TEST(Allocation, AnyThatFailsInAJsonInitializerListLeaksNothing) {
  const auto build = [] {
    return Json{
        {"a", {{"b", "c"}, {"d", {1, 2}}}}, {"e", Json::array({{"f", 3}})}, {"g", Json::object({{"h", 4}})}};
  };
  EXPECT_EQ(build().dump(), R"({"a":{"b":"c","d":[1,2]},"e":[["f",3]],"g":{"h":4}})");
  EXPECT_GT(expect_no_leak_on_failure(build), 20);
}

TEST(Allocation, AnyThatFailsInWritingAFileLeaksNothing) {
  const Model model = open_model("ragged", "8", {.threads = 1});
  const Adapter adapter = unwrap(Adapter::open(model, data_path("gguf")));
  const TempFolder folder;
  const std::filesystem::path path = folder / "file";
  const std::filesystem::path peft = folder / "peft";
  format::ModelDescription description;
  description.history.steps = {{"pack", {"--bits", "4"}}};
  const std::function<void()> writers[] = {
      [&] { static_cast<void>(adapter.save(path)); }, [&] { static_cast<void>(adapter.export_peft(peft)); },
      [&] {
        runtime::write_profile(folder / "profile", {"a processor", "a model"}, runtime::default_settings(2));
      },
      [&] { format::description_bytes(description); }};
  for (const auto& write : writers) EXPECT_GT(expect_no_leak_on_failure(write), 20);
}

TEST(Allocation, NoneWhileAReplyCompresses) {
  for (const auto& policy : {CachePolicy::tiered(), CachePolicy::merge(), CachePolicy::window()}) {
    Session session = unwrap(
        Session::create(open_model("ragged", "4", {.threads = 2}), {.context = 128, .cache_policy = policy}));
    Reply reply = unwrap(session.generate(random_tokens(300), {.seed = 1, .max_tokens = 50}));
    const long before = allocations;
    while (reply.next()) {
    }
    EXPECT_EQ(allocations - before, 0);
    EXPECT_EQ(reply.tokens().size(), 50U);
    EXPECT_TRUE(session.cache_status().merged);
  }
}

TEST(Allocation, AnyThatFailsInARestoreOrAForkLeavesTheSessionAsItWas) {
  const Model model = open_model("ragged", "4", {.threads = 1});
  const TempFolder folder;
  const std::filesystem::path path = folder / "state";
  Session session = unwrap(Session::create(model, {.context = 64}));
  unwrap(session.feed(random_tokens(70)));
  unwrap(session.save(path));
  unwrap(session.rewind(0));
  unwrap(session.feed(random_tokens(9, 2)));
  const std::vector<float> before = logits_of(session);
  for (long number = 1;; ++number) {
    failing = allocations + number;
    const bool restored = session.fork() && session.restore(path);
    failing = -1;
    if (restored) break;
    unwrap(session.rewind(8));
    unwrap(session.feed(std::span<const Token>(random_tokens(9, 2)).last(1)));
    ASSERT_EQ(logits_of(session), before) << number;
  }
  EXPECT_EQ(logits_of(session), logits_after(model, random_tokens(70), {.context = 64}));
}

TEST(Allocation, NoneUnderAdaptersAndAnyThatFailsInASwapChangesNothing) {
  const Model model = open_model("ragged", "4", {.threads = 2});
  const std::vector<ScaledAdapter> adapters = {{quantized_adapter(model, "ragged-all")},
                                               {open_adapter(model, "ragged-prompt")}};
  const std::vector<Token> tokens = random_tokens(30);
  Session session = unwrap(Session::create(model));
  for (long number = 1;; ++number) {
    unwrap(session.rewind(number == 1 ? 0 : 20));
    unwrap(session.feed(std::span(tokens).subspan(session.tokens().size())));
    ASSERT_EQ(logits_of(session), logits_after(model, tokens)) << number;
    failing = allocations + number;
    const bool swapped = static_cast<bool>(session.set_adapters(adapters));
    failing = -1;
    if (swapped) break;
  }
  const long before = allocations;
  unwrap(session.feed({}));
  EXPECT_EQ(allocations - before, 0);
  EXPECT_EQ(logits_of(session), logits_after(model, tokens, {.adapters = adapters}));
}

TEST(Allocation, AnyThatFailsInTrainingLosesNothing) {
  const Model model = open_model("tiny", "4", {.threads = 1});
  const TrainingData data = {.texts = {"A wren sings.", "A rook caws.", "An owl hoots."}};
  const TrainerOptions options = {.batch_tokens = 8, .steps = 6};
  Trainer reference = unwrap(Trainer::create(model, data, options));
  Trainer faulty = unwrap(Trainer::create(model, data, options));
  while (!reference.status().finished) {
    const TrainingStatus expected = unwrap(reference.step());
    long number = 0;
    for (bool stepped = false; !stepped;) {
      faulty.pause();
      failing = allocations + ++number;
      stepped = static_cast<bool>(faulty.step());
      failing = -1;
    }
    EXPECT_GT(number, 10);
    EXPECT_EQ(faulty.status().loss, expected.loss);
    EXPECT_EQ(faulty.status().held_out_best, expected.held_out_best);
  }
}

TEST(Allocation, NoneDuringSpeculativeDecoding) {
  const Model tiny = open_with_fixed_costs("tiny", "4", {.threads = 2});
  const DraftedModel gemma = open_with_drafter("assistant", "8", {.threads = 2});
  const DraftedModel qwen = open_with_drafter("mtp", "8", {.threads = 2});
  const std::pair<Model, DraftOptions> drafts[] = {
      {tiny, {.shared = open_draft(tiny, "tiny")}},
      {tiny, {.drafter = unwrap(Drafter::from_model(tiny, open_model("tiny", "8")))}},
      {gemma.model, {.shared = gemma.draft}},
      {qwen.model, {.shared = qwen.draft}}};
  for (const auto& [model, draft] : drafts) {
    Session session = unwrap(Session::create(model, {.context = 64, .draft = draft}));
    Reply reply = unwrap(session.generate(random_tokens(30), {.temperature = 0, .max_tokens = 100}));
    const long before = allocations;
    while (reply.next()) {
    }
    EXPECT_EQ(allocations - before, 0);
    EXPECT_GT(reply.stats().guessed_tokens, 0);
  }
}

TEST(Allocation, NoneWhileSessionsStep) {
  const Model model = open_model("ragged", "4", {.threads = 2});
  Session first = unwrap(Session::create(model));
  Session second = unwrap(Session::create(model));
  const std::vector<Token> tokens = random_tokens(100);
  const long before = allocations;
  unwrap(second.queue(tokens));
  for (const Token& token : tokens) {
    unwrap(first.queue({&token, 1}));
    unwrap(Session::step(std::array{&first, &second}));
  }
  EXPECT_EQ(allocations - before, 0);
  EXPECT_EQ(first.pending() + second.pending(), 0);
}

TEST(Allocation, AnyThatFailsInATurnLeavesTheChatAsItWas) {
  const Model model = open_model("ragged", "4");
  const ReplyOptions options = {.temperature = 0, .max_tokens = 20};
  for (long number = 1;; ++number) {
    Chat chat = unwrap(Chat::create(model));
    failing = allocations + number;
    Result<Reply> reply = chat.send("Hello, and how are you today?", options);
    while (reply && reply->next()) {
    }
    if (failing.exchange(-1) > allocations) {
      EXPECT_TRUE(reply && reply->status() && chat.messages().size() == 2 && number > 10);
      return;
    }
    ASSERT_TRUE(fails(reply ? reply->status() : reply.error(), ErrorCode::kOutOfMemory, "memory")) << number;
    ASSERT_TRUE(chat.messages().empty());
  }
}

}  // namespace
}  // namespace kinglet::testing
