#include "runtime/scheduler.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/small_sort.h"

namespace kinglet::runtime {
namespace {

using Lease = SequenceCache::Lease;

// While other sessions or threads wait, all prompts together advance by this many tokens a pass.
constexpr int kContendedPrefillRows = 32;

struct Member {
  Sequence* sequence;
  int rows;

  SequenceCache& cache() const { return sequence->cache(); }
  std::uint64_t arrival() const { return cache().account().arrival; }
};

struct StepRequest {
  FunctionRef<bool()> stop{};
  Scheduler::DraftOffer offer{};
  float* scores =
      nullptr;  // for a step with one member: receives the logits after each token from `first_scored` on
  int first_scored = 0;
};

// Admits and leases the members of a step that fit in memory. Replies that do not fit together run one after
// another, losslessly. Sessions with no reply cannot: the app waits for each one's next token.
class Admission {
 public:
  Admission(std::span<Member> members, int draft_rows) : members_(members) {
    MemoryPool& pool = members[0].sequence->engine().pool();
    const auto has_no_reply = [](const Member& member) { return !member.cache().in_reply(); };
    const bool has_lockstep = std::ranges::count_if(members, has_no_reply) > 1;
    {
      const MemoryPool::Lock lock = pool.lock();
      pool.begin_step();
      insertion_sort(members, &Member::arrival);
    }
    for (const Member& member : members) {
      const Lease lease(member.cache());
      member.cache().register_step(has_lockstep && has_no_reply(member), draft_rows);
    }
    // Sequences that share memory shrink before any grows, or they would be evicted instead.
    for (const Member& member : members) {
      if (members.size() == 1 || !member.cache().account().uses_fair_share) continue;
      const Lease lease(member.cache());
      member.cache().shrink_to_ceiling();
    }
    for (Member& member : members) {
      leases_[count_].emplace(member.cache());
      if (member.cache().claim_memory()) {
        std::swap(member, members[count_++]);
      } else {
        leases_[count_].reset();
      }
    }
  }

  std::span<Member> members() const { return members_.first(count_); }

 private:
  std::span<Member> members_;
  std::array<std::optional<Lease>, kPassRows> leases_;
  std::size_t count_ = 0;
};

int prefill_chunk(const Engine& engine, bool contended) {
  return contended ? kContendedPrefillRows : engine.runner().settings().prompt_chunk;
}

// Each decoding sequence gets its one row, and the prefilling ones split the rest evenly.
void allocate_rows(std::span<Member> members, bool contended) {
  const auto count = static_cast<int>(members.size());
  for (Member& member : members) member.rows = member.cache().ensure_free_slots();
  const auto pending_rows = [](const Member& member) { return member.cache().pending_rows(); };
  const auto decoding = static_cast<int>(std::ranges::count(members, 1, pending_rows));
  insertion_sort(members, pending_rows);
  const int chunk = prefill_chunk(members[0].sequence->engine(), decoding > 0 || contended);
  int rows_left = std::clamp(decoding + chunk, count, kPassRows);
  for (int index = 0; index < count; ++index) {
    Member& member = members[index];
    member.rows = std::min({pending_rows(member), rows_left / (count - index), member.rows});
    rows_left -= member.rows;
  }
}

void add_rows(PassLock& pass_lock, const Member& member, const StepRequest& request) {
  const std::span<float> logits = member.cache().logits_buffer();
  member.cache().begin(member.rows);
  for (int offset = 0; offset < member.rows; ++offset) {
    graph::Row row = member.cache().row_at(offset);
    const int index = row.position - member.sequence->shape().virtual_tokens;
    if (index + 1 == member.sequence->size()) row.output = logits.data();
    if (request.scores != nullptr && index >= request.first_scored)
      row.output = request.scores + (index - request.first_scored) * logits.size();
    if (row.output != nullptr) row.output_kind = graph::OutputKind::kLogits;
    pass_lock.add(row);
  }
}

enum class Ran { kStopped, kPlain, kVerification };

Ran run_pass(std::span<Member> members, const StepRequest& request) {
  PassLock pass_lock(members[0].sequence->engine().runner(), Phase::kPrefill);
  if (request.stop && request.stop()) return Ran::kStopped;  // before any cache compresses or is evicted
  const Admission admission(members,
                            request.offer ? speculative::kMaxRows - static_cast<int>(members.size()) : 0);
  members = admission.members();
  if (members.empty()) return Ran::kPlain;
  const auto is_decoding = [](const Member& member) { return member.cache().is_decoding(); };
  if (request.scores == nullptr && std::ranges::all_of(members, is_decoding)) {
    pass_lock.set_phase(Phase::kDecoding);
    if (request.offer) {
      Verification verification(pass_lock);
      for (const Member& member : members) verification.admit(*member.sequence);
      return request.offer(verification) ? Ran::kVerification : Ran::kStopped;
    }
  }
  allocate_rows(members, request.scores == nullptr && pass_lock.is_contended());
  for (const Member& member : members) add_rows(pass_lock, member, request);
  const Result<bool> ran = guarded([&] { return pass_lock.run(request.stop); });
  for (const Member& member : members) {
    member.cache().commit(pass_lock, ran && *ran ? member.rows : 0);
    member.cache().end_plain_pass();
  }
  return unwrap(ran) ? Ran::kPlain : Ran::kStopped;
}

// If others hold the memory, the step runs nothing, and waits briefly without the engine lock or a lease.
bool run_step(std::span<Member> members, StepRequest request) {
  // A starved sequence finishes its prefill under one lease. Only the earliest can be sure of the memory.
  Member earliest = std::ranges::min(members, {}, &Member::arrival);
  {
    std::optional<Lease> lease;
    if (earliest.cache().is_starved()) lease.emplace(earliest.cache());
    Ran ran = run_pass(members, request);
    request.offer = {};
    while (lease && ran == Ran::kPlain && !earliest.cache().is_waiting() && earliest.sequence->pending() > 0)
      ran = run_pass({&earliest, 1}, request);
    if (ran == Ran::kStopped) return false;
  }
  if (std::ranges::all_of(members, [](const Member& member) { return member.cache().is_waiting(); }))
    MemoryPool::wait_briefly();
  return true;
}

bool step_pending(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, const StepRequest& request) {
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
    sequence->cache().clear_waiting();
    if (sequence->pending() == 0) continue;
    members = {storage.data(), members.size() + 1};
    members.back() = {sequence, 0};
  }
  if (members.empty()) return true;
  engine->runner().throttle(request.stop);
  return run_step(members, request);
}

}  // namespace

bool Scheduler::step(std::size_t count, FunctionRef<Sequence*(std::size_t)> at, FunctionRef<bool()> stop,
                     DraftOffer offer) {
  return step_pending(count, at, {stop, offer});
}

bool Scheduler::step(Sequence& sequence, FunctionRef<bool()> stop, DraftOffer offer) {
  return step_pending(1, [&](std::size_t) { return &sequence; }, {stop, offer});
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
  for (Member member = {&sequence, 0}; sequence.pending() > 0;)
    run_step({&member, 1}, {.scores = logits, .first_scored = first});
  const std::span<float> last = sequence.cache().logits_buffer();
  std::copy_n(logits + (sequence.size() - first - 1) * last.size(), last.size(), last.begin());
}

bool Scheduler::lend_pass(Sequence& sequence, int positions, FunctionRef<void(PassLock&, int)> body) {
  sequence.engine().runner().throttle();
  {
    PassLock pass_lock(sequence.engine().runner(), Phase::kPrefill);
    Member member = {&sequence, 0};
    if (const Admission admission({&member, 1}, positions); !admission.members().empty()) {
      if (sequence.pending() > 0) return false;
      const int slots = std::min(positions, sequence.cache().ensure_free_slots());
      const Result<void> ran = guarded([&] { body(pass_lock, slots); });
      sequence.cache().begin(0);
      sequence.cache().end_verification();
      unwrap(ran);
      return true;
    }
  }
  MemoryPool::wait_briefly();
  return false;
}

int Scheduler::prefill(Engine& engine, cache::Cache& cache, int layers, int pending,
                       FunctionRef<graph::Row(int)> row_at) {
  engine.runner().throttle();
  PassLock pass_lock(engine.runner(), Phase::kPrefill);
  const int rows = std::min({pending, cache.make_room(), prefill_chunk(engine, pass_lock.is_contended())});
  cache.extend(rows);
  for (int offset = 0; offset < rows; ++offset) pass_lock.add(row_at(offset));
  pass_lock.run({}, {0, layers});
  pass_lock.count_tokens(rows);
  return rows;
}

}  // namespace kinglet::runtime
