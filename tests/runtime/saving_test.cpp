// Saving and restoring chats and sessions: exact resumption, damaged files, other models and atomic writes.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include "base/file.h"
#include "runtime/conversations.h"
#include "runtime/state_file.h"

namespace kinglet::testing {
namespace {

const ReplyOptions kHighTemperature = {
    .temperature = 3, .repetition_penalty = 1.2F, .max_tokens = 20, .stop = {" never"}};

class Saving : public ::testing::Test {
 protected:
  static Chat new_chat(const Model& model) {
    return unwrap(Chat::create(model, {.session = {.context = 128}}));
  }
  static Session new_session(const Model& model) { return unwrap(Session::create(model, {.context = 128})); }

  Chat long_chat() const {
    Chat chat = unwrap(Chat::create(model_, {.system = "Be brief.", .session = {.context = 128}}));
    tokens_of(chat.send(words(50), kBrief));
    EXPECT_TRUE(chat.cache_status().compressed);
    return chat;
  }

  // The same state with one section changed and its checksums recomputed.
  static std::string forged(const std::string& state, std::string_view target,
                            FunctionRef<void(std::string&)> change) {
    const Bytes bytes = std::as_bytes(std::span(state));
    std::uint64_t directory = 0;
    std::memcpy(&directory, &state[24], sizeof directory);
    std::string result;
    const auto add_sections = [&](format::ContainerWriter& file) {
      for (std::size_t at = directory; at < state.size(); at += sizeof(format::Section)) {
        format::Section section{};
        std::memcpy(&section, &bytes[at], sizeof section);
        std::string content = state.substr(section.offset, section.size);
        if (section.name == target) change(content);
        file.begin(section.name, section.tag);
        file.append(std::as_bytes(std::span(content)));
      }
    };
    format::ContainerWriter::stream(runtime::kStateFile, add_sections, [&](Bytes part) {
      result.append(reinterpret_cast<const char*>(part.data()), part.size());
    });
    return result;
  }

  Model model_ = open_model("ragged", "4", {.threads = 1});
  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "chat.state";
};

TEST_F(Saving, AChatResumesBitForBitFromAFileAStreamOrAFork) {
  Chat chat = long_chat();
  unwrap(chat.save(path_));
  EXPECT_TRUE(read_file(path_, 1'000'000) == saved(chat));
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path_).permissions() & (perms::group_all | perms::others_all),
            perms::none);
  std::array copies = {new_chat(model_), new_chat(model_), unwrap(chat.fork())};
  tokens_of(copies[0].send("Something else", kBrief));
  EXPECT_FALSE(unwrap(copies[0].restore(path_)).rebuilt);
  EXPECT_FALSE(unwrap(restore(copies[1], saved(chat) + "the app's own bytes")).has_reply);
  EXPECT_TRUE(fails(copies[1].resume(), ErrorCode::kInvalidArgument, "no reply"));
  const Tokens expected = tokens_of(chat.send(words(20), kBrief));
  for (Chat& copy : copies) {
    EXPECT_EQ(tokens_of(copy.send(words(20), kBrief)), expected);
    EXPECT_TRUE(saved(copy) == saved(chat));
  }
}

TEST_F(Saving, AReplyResumesFromAnyPoint) {
  for (const int events : {0, 1, 6, 14}) {
    Chat chat = long_chat();
    Reply reply = unwrap(chat.send(words(15), kHighTemperature));
    for (int event = 0; event < events; ++event) reply.next();
    unwrap(Reply::step(std::array{&reply}));  // so that some text may be generated but not shown
    const std::string shown(reply.text());
    std::array copies = {new_chat(model_), unwrap(chat.fork())};
    EXPECT_TRUE(unwrap(restore(copies[0], saved(chat))).has_reply);
    copies[1] = unwrap(copies[1].fork());
    drain(reply);
    EXPECT_EQ(reply.tokens().size(), 20U);
    for (Chat& copy : copies) {
      Reply resumed = unwrap(copy.resume());
      std::string text(resumed.text());
      EXPECT_EQ(text, shown);
      for (const std::string& piece : drain(resumed)) text += piece;
      EXPECT_EQ(text, reply.text());
      EXPECT_EQ(copy_of(resumed.tokens()), copy_of(reply.tokens()));
      EXPECT_EQ(messages_of(copy), messages_of(chat));
    }
  }
}

TEST_F(Saving, AReplysOptionsAreStoredByName) {
  Chat chat = new_chat(model_);
  Reply reply = unwrap(chat.send("Hi", kHighTemperature));
  unwrap(chat.save(path_));
  const std::string state = read_file(path_, 100_MB);
  const auto restore_with = [&](Chat& copy, FunctionRef<void(std::string&)> change) {
    write_file(path_, forged(state, "reply", change));
    return copy.restore(path_);
  };
  Chat copy = new_chat(model_);
  unwrap(
      restore_with(copy, [](std::string& section) { section.replace(section.find("min_p"), 5, "later"); }));
  EXPECT_EQ(tokens_of(copy.resume()), tokens_of(std::move(reply))) << "an unknown option is skipped";
  const auto out_of_range = [](std::string& section) {
    const double huge = 1e300;
    std::memcpy(&section[section.find("top_k") + 5], &huge, sizeof huge);
  };
  EXPECT_TRUE(fails(restore_with(copy, out_of_range), ErrorCode::kDamaged, "reply is malformed"));
}

TEST_F(Saving, OtherWorkCancelsAReplyThatWasNotResumed) {
  Chat chat = long_chat();
  Reply reply = unwrap(chat.send("One", kHighTemperature));
  while (reply.text().empty()) reply.next();
  Chat fork = unwrap(chat.fork());
  EXPECT_EQ(tokens_of(fork.send("Two", kBrief)), tokens_of(chat.send("Two", kBrief)));
  EXPECT_EQ(messages_of(fork), messages_of(chat));
  EXPECT_FALSE(fork.resume());
}

TEST_F(Saving, ADamagedStateChangesNothing) {
  Chat source = long_chat();
  const std::string state = saved(source);
  Chat chat = new_chat(model_);
  Reply reply = unwrap(chat.send("Hi", kBrief));
  reply.next();
  const std::string before = saved(chat);
  for (std::size_t at = 0; at < state.size(); at += at < 128 ? 7 : state.size() / 23) {
    std::string flipped = state;
    flipped[at < 128 ? at : state.find("Be brief.") + at % 100] ^= 4;
    EXPECT_TRUE(fails(restore(chat, flipped), ErrorCode::kDamaged, "the saved state")) << at;
    EXPECT_TRUE(fails(restore(chat, state.substr(0, at)), ErrorCode::kDamaged, "cut short")) << at;
  }
  write_file(path_, state.substr(0, state.size() - 1));
  EXPECT_TRUE(fails(chat.restore(path_), ErrorCode::kDamaged, "Use an earlier copy"));
  EXPECT_TRUE(fails(chat.restore(folder_ / "absent"), ErrorCode::kNotFound, "absent"));
  EXPECT_TRUE(
      fails(chat.restore(packed_path("ragged", "4")), ErrorCode::kInvalidArgument, "not a saved chat"));
  Session session = new_session(model_);
  EXPECT_TRUE(fails(restore(chat, saved(session)), ErrorCode::kInvalidArgument, "by a Session"));
  EXPECT_TRUE(saved(chat) == before);
  EXPECT_EQ(tokens_of(std::move(reply)).size(), 6U);
}

TEST_F(Saving, DamageToWhatCanBeComputedAgainLosesNothing) {
  Chat source = unwrap(Chat::create(model_));
  tokens_of(source.send(words(20), kBrief));
  Reply reply = unwrap(source.send("One", {.temperature = 3, .seed = 1, .max_tokens = 8}));
  const std::string state = saved(source);
  const std::vector<Message> messages = messages_of(source);
  drain(reply);
  const format::Container file(std::as_bytes(std::span(state)), "state", runtime::kStateFile);
  for (const std::string_view name : {"tokens", "cache.layout", "cache.widths", "cache.heads"}) {
    std::string flipped = state;
    flipped[file.section(name).offset + file.section(name).size / 2] ^= 4;
    write_file(path_, flipped);
    Chat chat = unwrap(Chat::create(model_));
    const Restored restored = unwrap(chat.restore(path_));
    EXPECT_TRUE(restored.rebuilt) << name;
    EXPECT_EQ(messages_of(chat), messages) << name;
    EXPECT_EQ(restored.has_reply, name != "tokens");
    if (restored.has_reply) {
      EXPECT_EQ(tokens_of(chat.resume()), copy_of(reply.tokens())) << name;
    }
  }
}

using SavingThreads = Saving;

TEST_F(SavingThreads, AFileThatIsRewrittenInPlaceGivesAnErrorOrAWholeChat) {
  Chat source = long_chat();
  const std::string state = saved(source);
  write_file(path_, state);
  std::atomic<bool> running = true;
  std::thread rewriter([&] {
    while (running) std::ofstream(path_, std::ios::binary) << state;
  });
  for (int attempt = 0; attempt < 100; ++attempt) {
    Chat chat = new_chat(model_);
    const Result<Restored> restored = chat.restore(path_);
    EXPECT_EQ(messages_of(chat), restored ? messages_of(source) : std::vector<Message>());
  }
  running = false;
  rewriter.join();
}

TEST_F(Saving, ContentIsValidatedDespiteCorrectChecksums) {
  Chat source = long_chat();
  Reply reply = unwrap(source.send("One", {.seed = 1, .max_tokens = 4, .stop = {"zzz"}}));
  while (reply.text().empty()) reply.next();
  const std::string state = saved(source);
  Chat chat = new_chat(model_);
  const auto refuses = [&](std::string_view section, FunctionRef<void(std::string&)> change,
                           const char* words) {
    EXPECT_TRUE(fails(restore(chat, forged(state, section, change)), ErrorCode::kDamaged, words));
    EXPECT_TRUE(chat.messages().empty());
  };
  refuses("tokens", [](std::string& bytes) { bytes[2] = 1; }, "vocabulary");
  refuses("tokens", [](std::string& bytes) { bytes.resize(8); }, "longer than its tokens");
  refuses("logits", [](std::string& bytes) { bytes.resize(8); }, "logits");
  refuses("messages", [](std::string& bytes) { bytes[bytes.find("brief")] = '\xFF'; }, "messages");
  refuses("messages", [](std::string& bytes) { bytes[7] = 1; }, "malformed");

  // Whatever is accepted must run, which the sanitizers watch.
  int refused = 0;
  for (const auto& [section, size] : {std::pair("summary", 48), std::pair("reply", 407)}) {
    for (int at = 3; at < size; at += 4) {
      const Result<Restored> restored =
          restore(chat, forged(state, section, [&](std::string& bytes) { bytes.at(at) ^= '\xC0'; }));
      refused += restored ? 0 : 1;
      if (!restored || !restored->has_reply) continue;
      EXPECT_LE(tokens_of(chat.resume()).size(), 4U);
    }
  }
  EXPECT_GT(refused, 20);
}

TEST_F(Saving, UnderAnotherModelAChatIsRebuilt) {
  Chat source = long_chat();
  Reply reply = unwrap(source.send("One", kHighTemperature));
  while (reply.text().empty()) reply.next();
  const std::string state = saved(source);
  reply.cancel();
  const SessionOptions full = {.cache_policy = CachePolicy::full()};
  for (const auto& [model, options] :
       {std::pair(open_model("ragged", "f32"),
                  SessionOptions{.context = 128, .cache_policy = CachePolicy::tiered()}),
        std::pair(open_model("tiny", "f32"), full)}) {
    Chat chat = unwrap(Chat::create(model, {.session = options}));
    const Restored restored = unwrap(restore(chat, state));
    EXPECT_TRUE(restored.rebuilt && !restored.has_reply);
    EXPECT_EQ(messages_of(chat), messages_of(source));
    Reply next = unwrap(chat.send("Two", kBrief));
    EXPECT_EQ(next.stats().reused_tokens, 0);
    const Tokens generated = tokens_of(std::move(next));
    chat = unwrap(Chat::create(model, {.session = options}));
    unwrap(chat.set_messages(messages_of(source)));
    EXPECT_EQ(generated, tokens_of(chat.send("Two", kBrief)));
  }
}

TEST_F(Saving, UnderAnotherModelASessionNeedsTheSameTokenizer) {
  Session source = new_session(model_);
  unwrap(source.feed(random_tokens(40)));
  const Model repacked = open_model("ragged", "f32");
  Session session = new_session(repacked);
  EXPECT_TRUE(unwrap(restore(session, saved(source))).rebuilt);
  EXPECT_EQ(session.pending(), 40);
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), logits_after(repacked, random_tokens(40)));

  Session narrow = unwrap(Session::create(repacked, {.context = 39}));
  EXPECT_TRUE(fails(restore(narrow, saved(source)), ErrorCode::kContextFull, "needs 40"));
  Session foreign = new_session(open_model("tiny", "f32"));
  EXPECT_TRUE(fails(restore(foreign, saved(source)), ErrorCode::kWrongModel, "another tokenizer"));
}

TEST_F(Saving, ASessionKeepsItsOwnPinnedTokens) {
  const SessionOptions options = {.context = 128, .pinned_tokens = 50};
  const Tokens tokens = random_tokens(300);
  for (const int length : {40, 200}) {
    Session source = new_session(model_);
    unwrap(source.feed(std::span(tokens).first(length)));
    Session session = unwrap(Session::create(model_, options));
    EXPECT_EQ(unwrap(restore(session, saved(source))).rebuilt, source.cache_status().compressed);
    unwrap(session.feed(std::span(tokens).subspan(length)));
    EXPECT_EQ(logits_of(session), logits_after(model_, tokens, options));
  }
}

TEST_F(Saving, ASystemPromptThatCannotBePinnedIsRefused) {
  Chat source = unwrap(Chat::create(model_, {.system = words(50)}));
  Chat chat = long_chat();
  const std::string before = saved(chat);
  EXPECT_TRUE(fails(restore(chat, saved(source)), ErrorCode::kContextFull, "system prompt"));
  EXPECT_TRUE(saved(chat) == before);
}

TEST_F(Saving, AStreamThatFailsIsReported) {
  Chat chat = long_chat();
  EXPECT_TRUE(fails(chat.save([](std::span<const std::byte>) { return false; }), ErrorCode::kIo, "writer"));
  EXPECT_TRUE(fails(chat.save(StateWriter()), ErrorCode::kInvalidArgument, "writer"));
  EXPECT_TRUE(fails(chat.restore([](std::span<std::byte> buffer) { return buffer.size() + 1; }),
                    ErrorCode::kIo, "reader"));
  EXPECT_EQ(tokens_of(chat.send("Hi", kBrief)).size(), 6U);
}

// A limit on file sizes stops the child at an exact byte, and it dies there without cleaning up.
TEST_F(Saving, AKillInTheMiddleLeavesTheEarlierFileWhole) {
  Chat chat = long_chat();
  unwrap(chat.save(path_));
  const std::string earlier = read_file(path_, 1'000'000);
  tokens_of(chat.send("More", kBrief));
  const std::string later = saved(chat);
  for (const rlim_t bytes : {rlim_t{100}, rlim_t{later.size() / 2}, rlim_t{later.size() - 1}}) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      const rlimit limit = {bytes, bytes};
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      _exit(chat.save(path_) ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    EXPECT_TRUE(read_file(path_, 1'000'000) == earlier);
  }
  unwrap(chat.save(path_));
  EXPECT_TRUE(read_file(path_, 1'000'000) == later);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

}  // namespace
}  // namespace kinglet::testing
