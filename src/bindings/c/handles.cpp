#include "bindings/c/handles.h"

#include <map>
#include <string_view>

namespace kinglet::bindings {
namespace {

struct Registry {
  struct Entry {
    std::string_view kind;
    std::shared_ptr<void> object;
  };

  FairMutex mutex;
  std::map<std::uint64_t, Entry> entries;
  std::uint64_t last_id = 0;
};

// Never destroyed: an app's threads may still be at work while it exits.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

}  // namespace

NewHandle::NewHandle(const char* kind) {
  const std::lock_guard lock(registry().mutex);
  id_ = ++registry().last_id;
  registry().entries[id_].kind = kind;
}

NewHandle::~NewHandle() {
  const std::lock_guard lock(registry().mutex);
  registry().entries.erase(id_);
}

std::uint64_t NewHandle::commit(std::shared_ptr<void> object) noexcept {
  const std::lock_guard lock(registry().mutex);
  registry().entries.find(id_)->second.object = std::move(object);
  return std::exchange(id_, 0);
}

// The caller drops the last reference, outside the lock, since a destructor may wait for a forward pass.
std::shared_ptr<void> find_object(std::uint64_t id, const char* kind, AfterLookup after) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(id);
  if (found == registry().entries.end() || found->second.kind != kind || !found->second.object)
    fail(ErrorCode::kInvalidArgument, "the {} is {}", kind, id == 0 ? "null" : "closed, or was never opened");
  std::shared_ptr<void> object = found->second.object;
  if (after == AfterLookup::kClose) registry().entries.erase(found);
  return object;
}

}  // namespace kinglet::bindings
