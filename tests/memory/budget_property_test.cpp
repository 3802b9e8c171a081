// Property test: drives several chats at random under a changing memory budget. Whenever a chat's history
// fits the budget, its next logits must be those of an unconstrained model. Resident pages must always fit.
#include <fstream>
#include <string>

#include "runtime/access.h"
#include "runtime/conversation.h"
#include "runtime/conversations.h"
#include "runtime/scheduler.h"
#include "support/seeded_property.h"
#include "support/wide_model.h"

namespace kinglet::testing {
namespace {

// Resident bytes of the anonymous mappings that opt out of huge pages, as all of Kinglet's do. That leaves
// out the heap, which a sanitizer inflates, and the sanitizer's own vast mappings. Only Linux reports it.
std::optional<std::uint64_t> resident_bytes() {
#ifdef __linux__
  std::ifstream maps("/proc/self/smaps");
  std::uint64_t total = 0;
  std::uint64_t size = 0;
  std::uint64_t resident = 0;
  for (std::string line; std::getline(maps, line);) {
    const auto number = [&] { return std::stoull(line.substr(line.find(':') + 1)); };
    if (line.starts_with("Size:")) size = number();
    if (line.starts_with("Anonymous:")) resident = number();
    if (line.starts_with("VmFlags:") && line.find(" nh") != std::string::npos && size < 100'000)
      total += resident * 1024;
  }
  return total;
#else
  return std::nullopt;
#endif
}

struct Coverage {
  int exact = 0;
  int rebuilt = 0;
  double peak_share = 0;  // the largest share of the KV caches' budget that was resident
};

class Scenario {
 public:
  Scenario(const Model& model, const Model& unlimited, Coverage& coverage)
      : model_(model), unlimited_(unlimited), coverage_(coverage) {
    set_memory(memory_for(unlimited_, 256));
    baseline_ = resident_without_scratch();
    create();
  }

  void act() {
    Chat& chat = chats_[draw(0, chats_.size() - 1)];
    switch (draw(0, 11)) {
      case 0:
        create();
        break;
      case 1:
        if (chats_.size() < kMaxChats) chats_.push_back(unwrap(chat.fork()));
        break;
      case 2:
        if (chats_.size() > 1) chats_.erase(chats_.begin() + (&chat - chats_.data()));
        break;
      case 3:
        best_of(chat);
        break;
      case 4:
        train();
        break;
      case 5:
      case 6:
        set_memory(draw(0, 1) == 0 ? min_ : draw(min_, max_));
        break;
      case 7:
        states_.push_back(saved(chat));
        break;
      case 8:
        if (!states_.empty()) unwrap(restore(chat, states_[draw(0, states_.size() - 1)]));
        break;
      default:
        reply(chat, static_cast<int>(draw(1, 30)));
    }
    check_resident();
  }

  void finish() {
    set_memory(max_);
    for (Chat& chat : chats_) reply(chat, 1);
  }

 private:
  static constexpr std::size_t kMaxChats = 4;

  void create() {
    if (chats_.size() < kMaxChats) chats_.push_back(unwrap(Chat::create(model_)));
  }

  void set_memory(std::uint64_t bytes) {
    memory_ = bytes;
    unwrap(model_.set_memory(bytes));
  }

  // The trainer gets exactly the budget that it asks for, which leaves the chats their minimum.
  void train() {
    const TrainingData data = {.texts = {words(30)}};
    const TrainerOptions options = {.batch_tokens = 16};
    Result<Trainer> trainer = Trainer::create(model_, data, options);
    if (!trainer) {
      unwrap(model_.set_memory(required_budget(trainer)));
      trainer = Trainer::create(model_, data, options);
    }
    unwrap(unwrap(std::move(trainer)).step());
    set_memory(memory_);
  }

  void best_of(Chat& chat) {
    const std::size_t before = chat.messages().size();
    const double stop = draw(0, 2) == 0 ? 0.3 : 2;
    const BestOfOptions options = {.count = static_cast<int>(draw(2, 4)),
                                   .reply = {.seed = 1, .max_tokens = 3}};
    const auto candidates = chat.best_of("Why?", options, [&](double done) {
      check_resident();
      return done < stop;
    });
    if (!candidates && candidates.error().code() != ErrorCode::kCancelled)
      RC_FAIL(candidates.error().message());
    RC_ASSERT(chat.messages().size() == before + (candidates ? 2 : 0));
  }

  void reply(Chat& chat, int length) {
    const bool was_compressed = chat.cache_status().compressed;
    Reply reply =
        unwrap(chat.send(words(length, static_cast<int>(draw(0, 9))), {.temperature = 0, .max_tokens = 1}));
    bool was_notified = false;
    while (const std::optional<Event> event = reply.next())
      was_notified = was_notified || event->kind == Event::Kind::kCompressed;
    unwrap(reply.status());
    check_resident();

    runtime::Sequence& sequence = runtime::Access::conversation(chat).sequence;
    const int blocks = (sequence.size() + 63) / 64;
    if (64 * blocks > kWideContext || memory_for(unlimited_, 64 * blocks) > memory_) return;
    RC_ASSERT(!was_notified && !chat.cache_status().compressed);
    runtime::Scheduler::run(sequence);  // the reply's one token
    RC_ASSERT(std::vector(sequence.logits().begin(), sequence.logits().end()) ==
              logits_after(unlimited_, sequence.tokens()));
    ++coverage_.exact;
    coverage_.rebuilt += was_compressed ? 1 : 0;
  }

  // Resident bytes without the two models' scratch, which is budgeted apart from the KV caches.
  std::uint64_t resident_without_scratch() const {
    unwrap(model_.free_scratch());
    unwrap(unlimited_.free_scratch());
    return resident_bytes().value_or(0);
  }

  void check_resident() {
    const std::uint64_t resident_now = resident_without_scratch();
    const std::uint64_t caches = resident_now - std::min(resident_now, baseline_);
    const std::uint64_t allowed = memory_ - min_ + min_cache_ + kMaxChats * 32'768;  // an empty cache's pages
    RC_ASSERT(caches <= allowed);
    coverage_.peak_share =
        std::max(coverage_.peak_share, static_cast<double>(caches) / static_cast<double>(allowed));
  }

  const Model& model_;
  const Model& unlimited_;
  Coverage& coverage_;
  std::uint64_t min_ = unwrap(unlimited_.estimate_memory()).least;
  std::uint64_t max_ = memory_for(unlimited_, kWideContext);
  std::uint64_t min_cache_ = min_cache(unlimited_, {.pinned_tokens = 64});
  std::uint64_t memory_ = 0;
  std::uint64_t baseline_ = 0;
  std::vector<Chat> chats_;
  std::vector<std::string> states_;
};

TEST(Budget, EvictedCachesAreRebuiltAndResidentMemoryStaysInside) {
  const Model model = open_wide_model();
  const Model unlimited = open_wide_model();
  Coverage coverage;
  EXPECT_TRUE(holds(
      [&] {
        Scenario scenario(model, unlimited, coverage);
        for (int step = 0; step < 30; ++step) scenario.act();
        scenario.finish();
      },
      25));
  EXPECT_GT(coverage.exact, 30);
  EXPECT_GT(coverage.rebuilt, 2);
  if (resident_bytes()) {
    EXPECT_GT(coverage.peak_share, 0.6);  // so the measurement sees the caches
  }
}

}  // namespace
}  // namespace kinglet::testing
