#include "kinglet/chat.h"

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/interactive_chat.h"
#include "cli/messages_file.h"
#include "cli/reply_output.h"
#include "text/utf8.h"

namespace kinglet::cli {
namespace {

// Empty if the messages are to come from standard input.
std::vector<Message> given_messages(const Arguments& arguments) {
  std::vector<Message> messages;
  if (arguments.input.text) messages.push_back({"user", read_text(arguments.input, LineEnds::kKeep)});
  if (arguments.messages_file) messages = read_messages(*arguments.messages_file);
  if (messages.empty() || !arguments.system) return messages;
  if (messages.front().role == "system") {
    fail(ErrorCode::kInvalidArgument, "{} has a system message already. Leave out --system.",
         *arguments.messages_file);
  }
  messages.insert(messages.begin(), {"system", *arguments.system});
  return messages;
}

}  // namespace

int run_chat(const Arguments& arguments) {
  if (arguments.system) text::require_utf8(*arguments.system, "the text of --system");
  std::vector<Message> messages = given_messages(arguments);
  const Model model = open_model(arguments.model);
  if (!model.info().has_chat_template) {
    fail(ErrorCode::kTemplate,
         "{} has no chat template. Use `kinglet generate`, or add one with `kinglet pack --chat-template "
         "FILE`.",
         arguments.model.name);
  }
  Chat chat = about(arguments.model.name, [&] {
    return unwrap(Chat::create(model, {.system = arguments.system, .session = arguments.session}));
  });
  if (messages.empty()) return converse(chat, arguments.reply, arguments.json);

  unwrap(chat.set_messages(std::move(messages)));
  print_only_reply(unwrap(chat.respond(arguments.reply)), arguments.json);
  return 0;
}

}  // namespace kinglet::cli
