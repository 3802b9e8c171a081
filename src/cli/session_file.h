// The file of `chat --session`. Without that option it does nothing.
#pragma once

#include <optional>
#include <string>

#include "kinglet/chat.h"

namespace kinglet::cli {

class SessionFile {
 public:
  SessionFile() = default;
  // Restores the chat if the file exists, and fails now if it could not be written later.
  SessionFile(const std::optional<std::string>& path, Chat& chat);

  // Whether the cache was of no use. Only the first reply pays for that, so only the first call says so.
  std::optional<bool> take_rebuilt();
  void save(Chat& chat) const;

 private:
  std::optional<std::string> path_;
  bool rebuilt_ = false;
};

}  // namespace kinglet::cli
