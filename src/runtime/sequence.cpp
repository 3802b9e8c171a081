#include "runtime/sequence.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "runtime/sampler.h"

namespace kinglet::runtime {
namespace {

constexpr int kDefaultContext = 8192;
// While other sessions or threads wait, all prompts together advance by this many tokens a pass.
constexpr int kSharedPromptRows = 32;
// A token's id, twice, and its text.
constexpr std::uint64_t kBytesBesideCache = 32;

struct Member {
  Sequence* sequence;
  int rows;
};

// Decoding sessions get their row, and prompts share out the rest evenly.
void share_rows(std::span<Member> members, bool contended) {
  const auto count = static_cast<int>(members.size());
  const auto decoding = static_cast<int>(
      std::ranges::count_if(members, [](const Member& member) { return member.sequence->pending() == 1; }));
  std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->pending(); });
  int room =
      decoding > 0 || contended ? std::clamp(decoding + kSharedPromptRows, count, kPassRows) : kPassRows;
  for (int index = 0; index < count; ++index) {
    members[index].rows = std::min(members[index].sequence->pending(), room / (count - index));
    room -= members[index].rows;
  }
}

}  // namespace

SequenceShape::SequenceShape(Engine& engine, const SessionOptions& options, std::uint64_t room)
    : design(engine.cache_design(options.cache_policy, options.context)),
      pinned(std::max(options.pinned_tokens, cache::kLeastPinned)) {
  if (!design.policy) {
    design.policy = engine.info().bits == "f32" && options.cache_budget == 0 ? CachePolicy::full()
                                                                             : CachePolicy::tiered();
  }
  const int trained = engine.info().trained_context;
  const int least = design.is_full() ? 1 : cache::kLeastContext;
  if (options.context != 0 && (options.context < least || options.context > trained)) {
    fail(ErrorCode::kInvalidArgument,
         "the context must be 0 (automatic), or from {} to the {} tokens that the model was trained on, not "
         "{}",
         least, with_commas(trained), options.context);
  }
  if (options.context == 0) design.context = std::min(trained, kDefaultContext);
  if (options.pinned_tokens < 0 || options.pinned_tokens > design.most_pinned()) {
    fail(ErrorCode::kInvalidArgument, "a context of {} tokens can pin up to {}, not {}", design.context,
         design.most_pinned(), options.pinned_tokens);
  }
  const std::uint64_t asked = options.cache_budget > 0 ? options.cache_budget : UINT64_MAX;
  cache_bytes = design.most_bytes();
  while (design.is_full() && options.context == 0 && design.context > kernels::kBlockSlots &&
         (bytes(engine) > room || cache_bytes > asked)) {
    design.context = (design.context - 1) / kernels::kBlockSlots * kernels::kBlockSlots;
    cache_bytes = design.most_bytes();
  }
  const std::uint64_t least_bytes = design.least_bytes(pinned);
  if (asked < least_bytes) {
    fail(ErrorCode::kOutOfBudget, "a cache budget of {} bytes is too small: it takes {} bytes",
         with_commas(asked), with_commas(least_bytes));
  }
  cache_bytes = std::min(cache_bytes, asked);
  if (options.cache_budget == 0 && bytes(engine) > room)
    cache_bytes -= std::min(bytes(engine) - room, cache_bytes - least_bytes);
}

std::uint64_t SequenceShape::bytes(const Engine& engine) const {
  const int vocabulary = engine.info().vocabulary;
  return cache_bytes + design.scratch_bytes(cache_bytes) + design.context * kBytesBesideCache +
         vocabulary * sizeof(float) + Sampler::bytes(vocabulary);
}

Sequence::Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options)
    : engine_(std::move(engine)),
      shape_(*engine_, options, engine_->budget().left()),
      share_(engine_->budget(), shape_.bytes(*engine_),
             fmt::format("a context of {} tokens", with_commas(shape_.design.context))),
      cache_(cache::make_cache(shape_.design, shape_.cache_bytes)),
      logits_(engine_->info().vocabulary) {
  tokens_.reserve(shape_.design.context);
  if (shape_.pinned > cache::kLeastPinned) cache_->pin(shape_.pinned);
}

std::span<const float> Sequence::logits() const {
  return done() > 0 && pending() == 0 ? std::span(logits_) : std::span<const float>();
}

void Sequence::check(std::span<const Token> tokens, int spare) const {
  if (shape_.design.is_full() && std::ssize(tokens) + spare > shape_.design.context) {
    fail(ErrorCode::kContextFull,
         "the context holds {} tokens, but this needs {}. Shorten it, or allow a larger context.",
         with_commas(shape_.design.context), with_commas(tokens.size() + spare));
  }
  engine_->check_tokens(tokens);
}

// Here and in replace(), `tokens` may be a view of tokens_.
void Sequence::queue(std::span<const Token> tokens) {
  check(tokens, size());
  if (tokens_.size() + tokens.size() > tokens_.capacity()) {
    const std::vector<Token> copy(tokens.begin(), tokens.end());
    tokens_.insert(tokens_.end(), copy.begin(), copy.end());
    return;
  }
  for (const Token token : tokens) tokens_.push_back(token);
}

void Sequence::replace(std::span<const Token> tokens) {
  const auto length = static_cast<int>(tokens.size());
  const auto shared = static_cast<int>(std::ranges::mismatch(tokens_, tokens).in1 - tokens_.begin());
  const bool keeps_logits = length == size() && shared == length;
  tokens_.resize(std::max(size(), length));
  for (int position = shared; position < length; ++position) tokens_[position] = tokens[position];
  truncate(length, keeps_logits ? length : std::min(shared, length - 1));
}

void Sequence::truncate(int length, int done) {
  tokens_.resize(length);
  if (done < cache_->length()) cache_->rewind(done);
}

graph::Row Sequence::row(int position, float* logits) const {
  return {.token = tokens_[position],
          .position = position,
          .states = &cache_->states(),
          .want = logits != nullptr ? graph::Want::kLogits : graph::Want::kNothing,
          .output = logits};
}

bool Sequence::step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop) {
  if (count > kPassRows)
    fail(ErrorCode::kTooLarge, "one step takes at most {} sessions, not {}", kPassRows, count);
  std::array<Member, kPassRows> room;
  std::span<Member> members(room.data(), 0);
  const Engine* engine = nullptr;
  for (std::size_t index = 0; index < count; ++index) {
    Sequence* sequence = at(index);
    if (sequence == nullptr) continue;
    if (engine != nullptr && engine != &sequence->engine())
      fail(ErrorCode::kInvalidArgument, "one step cannot take sessions of different models");
    engine = &sequence->engine();
    if (std::ranges::count(members, sequence, &Member::sequence) > 0)
      fail(ErrorCode::kInvalidArgument, "one step cannot take the same session twice");
    if (sequence->pending() == 0) continue;
    members = {room.data(), members.size() + 1};
    members.back() = {sequence, 0};
  }
  if (members.empty()) return true;

  Engine::Turn turn(members[0].sequence->engine());
  share_rows(members, turn.is_contended());
  for (auto& [sequence, rows] : members) {
    rows = std::min(rows, sequence->cache_->make_room());
    const int first = sequence->done();
    sequence->cache_->extend(rows);
    for (int position = first; position < first + rows; ++position) {
      turn.add(
          sequence->row(position, position + 1 == sequence->size() ? sequence->logits_.data() : nullptr));
    }
  }
  const bool finished = turn.run(stop);
  if (!finished) {
    for (const auto& [sequence, rows] : members) sequence->cache_->rewind(sequence->done() - rows);
  }
  return finished;
}

bool Sequence::run(FunctionRef<bool()> stop) {
  while (pending() > 0) {
    if (!step(1, [this](std::size_t) { return this; }, stop)) return false;
  }
  return true;
}

void Sequence::score(std::span<const Token> tokens, float* logits) {
  run();
  queue(tokens);
  for (float* next = logits; pending() > 0;) {
    Engine::Turn turn(*engine_);
    const int rows = std::min({pending(), cache_->make_room(), kPassRows});
    const int first = done();
    cache_->extend(rows);
    for (int index = 0; index < rows; ++index, next += logits_.size()) turn.add(row(first + index, next));
    turn.run();
  }
  std::copy_n(logits + (tokens.size() - 1) * logits_.size(), logits_.size(), logits_.begin());
}

}  // namespace kinglet::runtime
