// The file of `chat --session`, which several commands may use at once: each turn is taken under a lock, on
// the chat as the last turn left it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/file.h"
#include "kinglet/chat.h"
#include "tools/cli/models/cache_files.h"

namespace kinglet::cli {

// Without a path it does nothing.
class SessionFile {
 public:
  SessionFile() = default;
  // Fails now if the file could not be written later. `system` replaces the saved system message.
  SessionFile(std::optional<std::string> path, std::optional<std::string> system);

  // From now on, a chat that was saved with tools gets them again. It is made anew for that, with `options`.
  void adopt_saved_tools(const Model& model, ChatOptions options) { recipe_ = {model, std::move(options)}; }

  struct Turn {
    std::unique_ptr<FileLock> lock;
    bool was_restored = false;
  };
  // Waits for any other command's turn, and restores the chat if the file is not the one last seen here.
  Turn begin_turn(Chat& chat);
  void save(Chat& chat);  // during a turn

  // Whether the cache was of no use. Only the first reply pays for that, so only the first call says so.
  std::optional<bool> take_rebuilt();

 private:
  void restore(Chat& chat);

  std::optional<std::string> path_;
  std::optional<std::string> system_;
  std::optional<std::pair<Model, ChatOptions>> recipe_;
  std::unique_ptr<InputFile> last_seen_;  // kept open, so that no later file can get its inode
  bool rebuilt_ = false;
};

}  // namespace kinglet::cli
