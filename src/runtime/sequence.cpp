#include "runtime/sequence.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cache/float_cache.h"
#include "cache/int8_cache.h"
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

SequenceShape::SequenceShape(const Engine& engine, const SessionOptions& options, std::uint64_t room)
    : context(options.context), cache(options.cache) {
  if (cache == CacheKind::kDefault) cache = engine.info().bits == "f32" ? CacheKind::kFull : CacheKind::kInt8;
  if (cache != CacheKind::kInt8 && cache != CacheKind::kFull) {
    fail(ErrorCode::kInvalidArgument, "there is no kind of cache numbered {}", static_cast<int>(cache));
  }
  const int trained = engine.info().trained_context;
  if (context < 0 || context > trained) {
    fail(ErrorCode::kInvalidArgument,
         "the context must be from 0 (automatic) to the {} tokens that the model was trained on, not {}",
         with_commas(trained), context);
  }
  if (context > 0) return;
  context = std::min(trained, kDefaultContext);
  while (context > kernels::kBlockSlots && bytes(engine) > room)
    context = (context - 1) / kernels::kBlockSlots * kernels::kBlockSlots;
}

std::uint64_t SequenceShape::cache_bytes(const Engine& engine) const {
  std::uint64_t total = 0;
  for (const graph::Layer& layer : engine.graph().layers) {
    total += (cache == CacheKind::kFull ? cache::FloatCache::bytes : cache::Int8Cache::bytes)(layer.attention,
                                                                                              context);
  }
  return total;
}

std::uint64_t SequenceShape::bytes(const Engine& engine) const {
  const int vocabulary = engine.info().vocabulary;
  return cache_bytes(engine) + context * kBytesBesideCache + vocabulary * sizeof(float) +
         Sampler::bytes(vocabulary);
}

Sequence::Sequence(std::shared_ptr<Engine> engine, const SessionOptions& options)
    : engine_(std::move(engine)),
      shape_(*engine_, options, engine_->budget().left()),
      share_(engine_->budget(), shape_.bytes(*engine_),
             fmt::format("a context of {} tokens", with_commas(shape_.context))),
      logits_(engine_->info().vocabulary) {
  tokens_.reserve(shape_.context);
  for (int layer = 0; layer < engine_->info().layers; ++layer) {
    const graph::AttentionShape& attention = engine_->graph().layers[layer].attention;
    if (shape_.cache == CacheKind::kFull) {
      states_.push_back(std::make_unique<cache::FloatCache>(engine_->path(), attention, shape_.context));
    } else {
      states_.push_back(std::make_unique<cache::Int8Cache>(engine_->path(), attention, shape_.context,
                                                           engine_->key_profile(layer)));
    }
  }
}

std::span<const float> Sequence::logits() const {
  return done_ > 0 && pending() == 0 ? std::span(logits_) : std::span<const float>();
}

void Sequence::check(std::span<const Token> tokens, int spare) const {
  if (std::ssize(tokens) + spare > shape_.context) {
    fail(ErrorCode::kContextFull,
         "the context holds {} tokens, but this needs {}. Shorten it, or allow a larger context.",
         with_commas(shape_.context), with_commas(tokens.size() + spare));
  }
  engine_->check_tokens(tokens);
}

// Here and in replace(), `tokens` may be a view of tokens_.
void Sequence::queue(std::span<const Token> tokens) {
  check(tokens, size());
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
  done_ = std::min(done_, done);
  // One layer's checkpoint may send the others further back.
  for (int asked = -1; asked != done_;) {
    asked = done_;
    for (const auto& state : states_) done_ = std::min(done_, state->rewind(asked));
  }
}

void Sequence::checkpoint() {
  for (const auto& state : states_) state->checkpoint(done_);
}

graph::Row Sequence::row(int position, float* logits) const {
  return {.token = tokens_[position],
          .position = position,
          .states = &states_,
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
  for (const auto& [sequence, rows] : members) {
    for (int position = sequence->done_; position < sequence->done_ + rows; ++position) {
      turn.add(
          sequence->row(position, position + 1 == sequence->size() ? sequence->logits_.data() : nullptr));
    }
  }
  const bool finished = turn.run(stop);
  for (const auto& [sequence, rows] : members) {
    if (finished) {
      sequence->done_ += rows;
    } else {
      sequence->truncate(sequence->size(), sequence->done_);
    }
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
  Engine::Turn turn(*engine_);
  for (int position = done_; position < size(); ++position)
    turn.add(row(position, logits + (position - done_) * logits_.size()));
  turn.run();
  std::copy_n(logits + (tokens.size() - 1) * logits_.size(), logits_.size(), logits_.begin());
  done_ = size();
}

}  // namespace kinglet::runtime
