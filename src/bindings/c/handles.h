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

// The object behind each type of handle, and its name in messages.
template <class T>
struct Kind {
  using Object = T;
  const char* name;
};
inline Kind<Model> kind_of(kinglet_model /*handle*/) { return {"model"}; }
inline Kind<Adapter> kind_of(kinglet_adapter /*handle*/) { return {"adapter"}; }
inline Kind<SharedDraft> kind_of(kinglet_draft /*handle*/) { return {"draft"}; }
inline Kind<RewardModel> kind_of(kinglet_reward /*handle*/) { return {"reward model"}; }
inline Kind<OpenChat> kind_of(kinglet_chat /*handle*/) { return {"chat"}; }
inline Kind<OpenReply> kind_of(kinglet_reply /*handle*/) { return {"reply"}; }
inline Kind<OpenTrainer> kind_of(kinglet_trainer /*handle*/) { return {"trainer"}; }

template <class Handle>
using ObjectOf = typename decltype(kind_of(Handle()))::Object;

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
  return std::static_pointer_cast<ObjectOf<Handle>>(find_object(handle.id, kind_of(Handle()).name, after));
}

template <class Handle>
void open(Handle* out, ObjectOf<Handle> object) {
  NewHandle handle(kind_of(Handle()).name);
  out->id = handle.commit(std::make_shared<ObjectOf<Handle>>(std::move(object)));
}

}  // namespace kinglet::bindings
