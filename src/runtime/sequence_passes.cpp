// Continuous batching with chunked prefill: admits sequences within the memory budget, divides a pass's rows
// among them, and runs it.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "runtime/sequence.h"

namespace kinglet::runtime {
namespace {

// While other sessions or threads wait, all prompts together advance by this many tokens a pass.
constexpr int kSharedPromptRows = 32;

}  // namespace

// Admits and leases the members of a step that fit in memory. Replies that do not fit together run one after
// another, losslessly. Sessions with no reply cannot: the app waits for each one's next token.
class Sequence::Admission {
 public:
  explicit Admission(std::span<Member> members) : members_(members) {
    MemoryPool& pool = members[0].sequence->pool();
    const auto is_bare = [](const Member& member) { return !member.sequence->in_reply_; };
    const bool has_lockstep = std::ranges::count_if(members, is_bare) > 1;
    {
      const MemoryPool::Lock lock = pool.lock();
      pool.begin_step();
      std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->account_.arrival; });
    }
    for (const Member& member : members) {
      const Lease lease(*member.sequence);
      member.sequence->announce(has_lockstep && is_bare(member), 0);
    }
    // Sequences that share memory shrink before any grows, or they would be evicted instead.
    for (const Member& member : members) {
      if (members.size() == 1 || !member.sequence->account_.shares) continue;
      const Lease lease(*member.sequence);
      member.sequence->shrink_to_ceiling();
    }
    for (Member& member : members) {
      Sequence& sequence = *member.sequence;
      leases_[count_].emplace(sequence);
      sequence.is_waiting_ = !sequence.claim_room();
      if (sequence.is_waiting_) {
        leases_[count_].reset();
      } else {
        std::swap(member, members[count_++]);
      }
    }
  }

  std::span<Member> members() const { return members_.first(count_); }

 private:
  std::span<Member> members_;
  std::array<std::optional<Lease>, kPassRows> leases_;
  std::size_t count_ = 0;
};

// Each decoding sequence gets its one row, and the prefilling ones split the rest evenly.
void Sequence::share_rows(std::span<Member> members, bool contended) {
  const auto count = static_cast<int>(members.size());
  for (Member& member : members) member.rows = member.sequence->room_in_cache();
  const auto decoding = static_cast<int>(
      std::ranges::count_if(members, [](const Member& member) { return member.sequence->unread() == 1; }));
  std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->unread(); });
  const int chunk =
      decoding > 0 || contended ? kSharedPromptRows : members[0].sequence->engine().settings().prompt_chunk;
  int room = std::clamp(decoding + chunk, count, kPassRows);
  for (int index = 0; index < count; ++index) {
    Member& member = members[index];
    member.rows = std::min({member.sequence->unread(), room / (count - index), member.rows});
    room -= member.rows;
  }
}

graph::Row Sequence::row_at(int position, Outputs outputs) {
  graph::Row row = {.position = position,
                    .states = &cache_->states(),
                    .adapter = adapters_->has_layers() ? adapters_.get() : nullptr};
  const int index = position - virtual_tokens();
  if (index < 0) {
    row.input = adapters_->virtual_input(position);
    return row;
  }
  row.token = tokens_[index];
  row.hook = draft_head_ ? draft_head_.get() : hook_;
  if (index + 1 == size()) row.output = logits_room().data();
  if (outputs.logits != nullptr && index >= outputs.first)
    row.output = outputs.logits + (index - outputs.first) * logits_room().size();
  if (row.output != nullptr) row.want = graph::OutputKind::kLogits;
  return row;
}

bool Sequence::pass(Engine::PassLock& turn, std::span<Member> members, FunctionRef<bool()> stop,
                    Outputs outputs) {
  for (const auto& [sequence, rows] : members) {
    sequence->cache_->extend(rows);
    for (int row = 0; row < rows; ++row) turn.add(sequence->row_at(sequence->held_ + row, outputs));
  }
  const Result<bool> ran = guarded([&] { return turn.run(stop); });
  const bool finished = ran && *ran;
  for (const auto& [sequence, rows] : members) {
    if (!finished) sequence->cache_->retract(rows);
    turn.count_tokens(finished ? rows : 0);
    sequence->tell_draft(std::exchange(sequence->held_, sequence->cache_->length()));
    sequence->in_prompt_ = sequence->pending() > 0;
    if (sequence->in_prompt_) continue;
    sequence->logits_length_ = sequence->done();
    sequence->replay_to_ = 0;
    sequence->thrash_.note_all_run();
    if (!sequence->in_reply_) sequence->thrash_.end_work();
  }
  return unwrap(ran);
}

bool Sequence::run_admitted(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs) {
  Engine::PassLock turn(members[0].sequence->engine(), Phase::kPrompt);
  if (stop && stop()) return false;  // before any cache compresses or is evicted to make room
  const Admission admission(members);
  members = admission.members();
  if (members.empty()) return true;
  const auto is_decoding = [](const Member& member) { return member.sequence->is_decoding(); };
  if (outputs.logits == nullptr && std::ranges::all_of(members, is_decoding))
    turn.set_phase(Phase::kDecoding);
  share_rows(members, outputs.logits == nullptr && turn.is_contended());
  return pass(turn, members, stop, outputs);
}

// If others hold the memory, the step runs nothing, and waits briefly without the engine lock or a lease.
bool Sequence::run_step(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs) {
  // A starved sequence finishes its prefill under one lease. Only the earliest can be sure of the memory.
  Sequence* keeper = std::ranges::min(members, {}, [](const Member& member) {
                       return member.sequence->account_.arrival;
                     }).sequence;
  if (!keeper->thrash_.is_starved()) keeper = nullptr;
  {
    std::optional<Lease> lease;
    if (keeper != nullptr) lease.emplace(*keeper);
    if (!run_admitted(members, stop, outputs)) return false;
    for (Member alone = {keeper, 0}; keeper != nullptr && !keeper->is_waiting_ && keeper->pending() > 0;) {
      if (!run_admitted({&alone, 1}, stop, outputs)) return false;
    }
  }
  if (std::ranges::all_of(members, [](const Member& member) { return member.sequence->is_waiting_; }))
    MemoryPool::wait_briefly();
  return true;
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
    sequence->is_waiting_ = false;
    if (sequence->pending() == 0) continue;
    members = {room.data(), members.size() + 1};
    members.back() = {sequence, 0};
  }
  if (members.empty()) return true;
  engine->rest(stop);
  return run_step(members, stop, {});
}

bool Sequence::run(FunctionRef<bool()> stop) {
  while (pending() > 0) {
    if (!step(1, [this](std::size_t) { return this; }, stop)) return false;
  }
  return true;
}

void Sequence::score(std::span<const Token> tokens, float* logits) {
  run();
  const int first = size();
  queue(tokens);
  if (pending() == 0) return;
  while (pending() > 0) {
    Member member = {this, 0};
    run_step({&member, 1}, {}, {logits, first});
  }
  const std::span<float> last = logits_room();
  std::copy_n(logits + (size() - first - 1) * last.size(), last.size(), last.begin());
}

}  // namespace kinglet::runtime
