// Running sequences' pending tokens, one pass over the weights at a time.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {
namespace {

// While other sessions or threads wait, all prompts together advance by this many tokens a pass.
constexpr int kSharedPromptRows = 32;

}  // namespace

// Decoding sessions get their row, and prompts share out the rest evenly.
void Sequence::share_rows(std::span<Member> members, bool contended) {
  const auto count = static_cast<int>(members.size());
  const auto decoding = static_cast<int>(
      std::ranges::count_if(members, [](const Member& member) { return member.sequence->unread() == 1; }));
  std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->unread(); });
  const int chunk =
      decoding > 0 || contended ? kSharedPromptRows : members[0].sequence->engine().settings().prompt_chunk;
  int room = std::clamp(decoding + chunk, count, kPassRows);
  for (int index = 0; index < count; ++index) {
    Sequence& sequence = *members[index].sequence;
    members[index].rows = std::min({sequence.unread(), room / (count - index), sequence.cache_->make_room()});
    room -= members[index].rows;
  }
}

graph::Row Sequence::row_at(int position, float* all_logits) {
  graph::Row row = {.position = position,
                    .states = &cache_->states(),
                    .adapter = adapters_->has_layers() ? adapters_.get() : nullptr};
  const int index = position - virtual_tokens();
  if (index < 0) {
    row.input = adapters_->virtual_input(position);
    return row;
  }
  row.token = tokens_[index];
  row.listener = listener_;
  if (index + 1 == size()) row.output = logits_.data();
  if (all_logits != nullptr) row.output = all_logits + (index - done()) * logits_.size();
  if (row.output != nullptr) row.want = graph::Want::kLogits;
  return row;
}

bool Sequence::pass(Engine::Turn& turn, std::span<Member> members, FunctionRef<bool()> stop,
                    float* all_logits) {
  for (const auto& [sequence, rows] : members) {
    sequence->retired_.reset();
    sequence->cache_->extend(rows);
    for (int row = 0; row < rows; ++row) turn.add(sequence->row_at(sequence->held_ + row, all_logits));
  }
  const Result<bool> ran = guarded([&] { return turn.run(stop); });
  const bool finished = ran && *ran;
  for (const auto& [sequence, rows] : members) {
    if (!finished) sequence->cache_->retract(rows);
    turn.count_tokens(finished ? rows : 0);
    sequence->tell_draft(std::exchange(sequence->held_, sequence->cache_->length()));
    sequence->in_prompt_ = sequence->pending() > 0;
    if (sequence->pending() == 0) sequence->logits_length_ = sequence->done();
  }
  return unwrap(ran);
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

  const bool is_decoding =
      std::ranges::all_of(members, [](const Member& member) { return member.sequence->is_decoding(); });
  engine->rest(stop);
  Engine::Turn turn(members[0].sequence->engine(), is_decoding ? Phase::kDecoding : Phase::kPrompt);
  if (stop && stop()) return false;  // before any cache compresses to make room
  share_rows(members, turn.is_contended());
  return pass(turn, members, stop);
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
  while (pending() > 0) {
    Engine::Turn turn(*engine_, Phase::kPrompt);
    Member member = {this, 0};
    share_rows({&member, 1}, false);
    const int before = done();
    pass(turn, {&member, 1}, {}, logits);
    logits += (done() - before) * logits_.size();
    if (pending() == 0) std::copy_n(logits - logits_.size(), logits_.size(), logits_.begin());
  }
}

}  // namespace kinglet::runtime
