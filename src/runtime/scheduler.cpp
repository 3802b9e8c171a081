#include "runtime/scheduler.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace kinglet::runtime {
namespace {

using Lease = Sequence::Lease;

// While other sessions or threads wait, all prompts together advance by this many tokens a pass.
constexpr int kContendedPrefillRows = 32;

}  // namespace

// Admits and leases the members of a step that fit in memory. Replies that do not fit together run one after
// another, losslessly. Sessions with no reply cannot: the app waits for each one's next token.
class Scheduler::Admission {
 public:
  explicit Admission(std::span<Member> members) : members_(members) {
    MemoryPool& pool = members[0].sequence->pool();
    const auto has_no_reply = [](const Member& member) { return !member.sequence->in_reply_; };
    const bool has_lockstep = std::ranges::count_if(members, has_no_reply) > 1;
    {
      const MemoryPool::Lock lock = pool.lock();
      pool.begin_step();
      std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->account_.arrival; });
    }
    for (const Member& member : members) {
      const Lease lease(*member.sequence);
      member.sequence->register_step(has_lockstep && has_no_reply(member), 0);
    }
    // Sequences that share memory shrink before any grows, or they would be evicted instead.
    for (const Member& member : members) {
      if (members.size() == 1 || !member.sequence->account_.uses_fair_share) continue;
      const Lease lease(*member.sequence);
      member.sequence->shrink_to_ceiling();
    }
    for (Member& member : members) {
      Sequence& sequence = *member.sequence;
      leases_[count_].emplace(sequence);
      sequence.is_waiting_ = !sequence.claim_memory();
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
void Scheduler::allocate_rows(std::span<Member> members, bool contended) {
  const auto count = static_cast<int>(members.size());
  for (Member& member : members) member.rows = member.sequence->ensure_free_slots();
  const auto decoding = static_cast<int>(std::ranges::count_if(
      members, [](const Member& member) { return member.sequence->pending_rows() == 1; }));
  std::ranges::sort(members, {}, [](const Member& member) { return member.sequence->pending_rows(); });
  const int chunk = decoding > 0 || contended
                        ? kContendedPrefillRows
                        : members[0].sequence->engine().runner().settings().prompt_chunk;
  int rows_left = std::clamp(decoding + chunk, count, kPassRows);
  for (int index = 0; index < count; ++index) {
    Member& member = members[index];
    member.rows = std::min({member.sequence->pending_rows(), rows_left / (count - index), member.rows});
    rows_left -= member.rows;
  }
}

bool Scheduler::run_admitted(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs) {
  PassLock pass_lock(members[0].sequence->engine().runner(), Phase::kPrefill);
  if (stop && stop()) return false;  // before any cache compresses or is evicted to make room
  const Admission admission(members);
  members = admission.members();
  if (members.empty()) return true;
  const auto is_decoding = [](const Member& member) { return member.sequence->is_decoding(); };
  if (outputs.logits == nullptr && std::ranges::all_of(members, is_decoding))
    pass_lock.set_phase(Phase::kDecoding);
  allocate_rows(members, outputs.logits == nullptr && pass_lock.is_contended());
  for (const auto& [sequence, rows] : members) sequence->begin_rows(pass_lock, rows, outputs);
  const Result<bool> ran = guarded([&] { return pass_lock.run(stop); });
  for (const auto& [sequence, rows] : members) sequence->commit_rows(pass_lock, rows, ran && *ran);
  return unwrap(ran);
}

// If others hold the memory, the step runs nothing, and waits briefly without the engine lock or a lease.
bool Scheduler::run_step(std::span<Member> members, FunctionRef<bool()> stop, Outputs outputs) {
  // A starved sequence finishes its prefill under one lease. Only the earliest can be sure of the memory.
  Sequence* starved = std::ranges::min(members, {}, [](const Member& member) {
                        return member.sequence->account_.arrival;
                      }).sequence;
  if (!starved->thrash_guard_.is_starved()) starved = nullptr;
  {
    std::optional<Lease> lease;
    if (starved != nullptr) lease.emplace(*starved);
    if (!run_admitted(members, stop, outputs)) return false;
    for (Member alone = {starved, 0};
         starved != nullptr && !starved->is_waiting_ && starved->pending() > 0;) {
      if (!run_admitted({&alone, 1}, stop, outputs)) return false;
    }
  }
  if (std::ranges::all_of(members, [](const Member& member) { return member.sequence->is_waiting_; }))
    MemoryPool::wait_briefly();
  return true;
}

bool Scheduler::step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop) {
  if (count > kPassRows)
    fail(ErrorCode::kTooLarge, "one step takes at most {} sessions, not {}", kPassRows, count);
  std::array<Member, kPassRows> storage;
  std::span<Member> members(storage.data(), 0);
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
    members = {storage.data(), members.size() + 1};
    members.back() = {sequence, 0};
  }
  if (members.empty()) return true;
  engine->runner().throttle(stop);
  return run_step(members, stop, {});
}

bool Scheduler::step(Sequence& sequence, FunctionRef<bool()> stop) {
  return step(1, [&](std::size_t) { return &sequence; }, stop);
}

bool Scheduler::run(Sequence& sequence, FunctionRef<bool()> stop) {
  while (sequence.pending() > 0) {
    if (!step(sequence, stop)) return false;
  }
  return true;
}

void Scheduler::score(Sequence& sequence, std::span<const Token> tokens, float* logits) {
  run(sequence);
  const int first = sequence.size();
  sequence.queue(tokens);
  if (sequence.pending() == 0) return;
  while (sequence.pending() > 0) {
    Member member = {&sequence, 0};
    run_step({&member, 1}, {}, {logits, first});
  }
  const std::span<float> last = sequence.logits_buffer();
  std::copy_n(logits + (sequence.size() - first - 1) * last.size(), last.size(), last.begin());
}

}  // namespace kinglet::runtime
