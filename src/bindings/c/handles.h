// The registry that maps the C API's integer handles to objects. A call holds a reference to its object, so
// another thread may close the handle meanwhile.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/fair_mutex.h"
#include "kinglet/c.h"
#include "kinglet/kinglet.h"

namespace kinglet::bindings {

// Fair, or a loop over kinglet_reply_next() would starve other threads that use the chat.
using CallMutex = FairMutex;

struct OpenChat {
  Chat chat;
  std::shared_ptr<CallMutex> mutex = std::make_shared<CallMutex>();  // shared with its replies
};

struct OpenReply {
  explicit OpenReply(std::shared_ptr<CallMutex> shared) : mutex(std::move(shared)) {}
  OpenReply(const OpenReply&) = delete;
  OpenReply& operator=(const OpenReply&) = delete;
  ~OpenReply() {
    const std::lock_guard lock(*mutex);
    reply.reset();
  }

  std::shared_ptr<CallMutex> mutex;
  std::optional<Session> session;  // unless it is a chat's
  std::optional<Reply> reply;
  std::optional<Event> undelivered;
};

struct OpenTrainer {
  Trainer trainer;
  // Recursive, since the progress callback may call the trainer again.
  std::unique_ptr<std::recursive_mutex> mutex = std::make_unique<std::recursive_mutex>();
};

template <class Handle>
struct Kind;
template <>
struct Kind<kinglet_model> {
  using Object = Model;
  static constexpr const char* kName = "model";
};
template <>
struct Kind<kinglet_adapter> {
  using Object = Adapter;
  static constexpr const char* kName = "adapter";
};
template <>
struct Kind<kinglet_draft> {
  using Object = SharedDraft;
  static constexpr const char* kName = "draft";
};
template <>
struct Kind<kinglet_reward> {
  using Object = RewardModel;
  static constexpr const char* kName = "reward model";
};
template <>
struct Kind<kinglet_chat> {
  using Object = OpenChat;
  static constexpr const char* kName = "chat";
};
template <>
struct Kind<kinglet_reply> {
  using Object = OpenReply;
  static constexpr const char* kName = "reply";
};
template <>
struct Kind<kinglet_trainer> {
  using Object = OpenTrainer;
  static constexpr const char* kName = "trainer";
};

template <class Handle>
using ObjectOf = typename Kind<Handle>::Object;

enum class AfterLookup { kKeep, kClose };

// Reserves a handle before its object is made, so that registering cannot fail after state has changed.
class NewHandle {
 public:
  explicit NewHandle(const char* kind);
  NewHandle(const NewHandle&) = delete;
  NewHandle& operator=(const NewHandle&) = delete;
  ~NewHandle();

  std::uint64_t commit(std::shared_ptr<void> object) noexcept;

 private:
  std::uint64_t id_;
};

std::shared_ptr<void> find_object(std::uint64_t id, const char* kind, AfterLookup after);

template <class Handle>
std::shared_ptr<ObjectOf<Handle>> find(Handle handle, AfterLookup after = AfterLookup::kKeep) {
  return std::static_pointer_cast<ObjectOf<Handle>>(find_object(handle.id, Kind<Handle>::kName, after));
}

template <class Handle>
void open(Handle* out, ObjectOf<Handle> object) {
  NewHandle handle(Kind<Handle>::kName);
  out->id = handle.commit(std::make_shared<ObjectOf<Handle>>(std::move(object)));
}

}  // namespace kinglet::bindings
