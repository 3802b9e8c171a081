#include "cli/session_file.h"

#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "cli/console.h"

namespace kinglet::cli {

SessionFile::SessionFile(const std::optional<std::string>& path, Chat& chat) : path_(path) {
  if (!path) return;
  if (path->empty()) fail(ErrorCode::kInvalidArgument, "--session needs a file name");
  {
    const AtomicFile trial(*path, AtomicFile::Readers::kOwner);
  }
  const Result<Restored> result = chat.restore(*path);
  if (!result && result.error().code() == ErrorCode::kNotFound) return;
  const Restored restored = unwrap(result);
  if (restored.has_reply) unwrap(chat.resume()).cancel();  // its text so far joins the history
  rebuilt_ = restored.rebuilt;
  if (rebuilt_) {
    print_note(fmt::format(
        "{} was saved with {}, so the chat is rebuilt from its transcript.", *path,
        restored.other_adapters ? "other adapters or scales" : "another model or other cache options"));
  }
}

std::optional<bool> SessionFile::take_rebuilt() {
  return path_ ? std::optional(std::exchange(rebuilt_, false)) : std::nullopt;
}

void SessionFile::save(Chat& chat) const {
  if (path_) unwrap(chat.save(*path_));
}

}  // namespace kinglet::cli
