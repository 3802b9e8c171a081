#include "kinglet/chat.h"

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/interactive_chat.h"
#include "cli/messages_file.h"
#include "cli/reply_output.h"
#include "cli/session_file.h"
#include "cli/tool_files.h"
#include "text/utf8.h"

namespace kinglet::cli {
namespace {

// No messages without --messages.
MessagesFile given_history(const Arguments& arguments) {
  MessagesFile given = arguments.messages_file ? read_messages(*arguments.messages_file) : MessagesFile();
  if (arguments.tools_file) {
    if (!given.tools.empty())
      fail(ErrorCode::kInvalidArgument, "{} has tools already. Leave out --tools.", *arguments.messages_file);
    given.tools = read_tools(*arguments.tools_file);
  }
  if (!arguments.messages_file || !arguments.system) return given;
  if (given.messages.front().role == "system") {
    fail(ErrorCode::kInvalidArgument, "{} has a system message already. Leave out --system.",
         *arguments.messages_file);
  }
  given.messages.insert(given.messages.begin(), {"system", *arguments.system});
  return given;
}

// A restored chat may have another, or none.
void set_system_message(Chat& chat, const std::string& content) {
  const Message system = {"system", content};
  std::span<const Message> rest = chat.messages();
  if (!rest.empty() && rest.front() == system) return;
  if (!rest.empty() && rest.front().role == "system") rest = rest.subspan(1);
  std::vector<Message> messages = {system};
  messages.insert(messages.end(), rest.begin(), rest.end());
  unwrap(chat.set_messages(std::move(messages)));
}

std::optional<BestOfOptions> best_of_options(const Arguments& arguments, const Model& model) {
  if (arguments.best_of == 0 && !arguments.reward.is_given()) return std::nullopt;
  BestOfOptions options = {.reply = arguments.reply};
  if (arguments.best_of > 0) options.count = arguments.best_of;
  if (arguments.reward.is_given())
    options.reward = open_reward(arguments.reward, arguments.model, model).reward;
  return options;
}

}  // namespace

int run_chat(const Arguments& arguments) {
  if (arguments.system) text::require_utf8(*arguments.system, "the text of --system");
  const std::string question = arguments.input.text ? read_text(arguments.input, LineEnds::kKeep) : "";
  auto [history, tools] = given_history(arguments);
  const AdaptedModel opened =
      open_adapted(arguments.model, arguments.adapters, arguments.session, arguments.draft);
  const Model& model = opened.model;
  if (!model.info().has_chat_template) {
    fail(ErrorCode::kTemplate,
         "{} has no chat template. Use `kinglet generate`, or add one with `kinglet pack --chat-template "
         "FILE`.",
         arguments.model.name);
  }
  const std::optional<BestOfOptions> best_of = best_of_options(arguments, model);
  ChatOptions options = {
      .system = arguments.system, .session = opened.session, .tools = tools, .thinking = arguments.thinking};
  // So that a budget that is too small is refused once, with the number that this prompt takes.
  if (!history.empty() && history.front().role == "system") options.system = history.front().content;
  Chat chat = about(arguments.model.name, [&] { return unwrap(Chat::create(model, options)); });
  SessionFile session(arguments.session_file, chat);
  if (arguments.messages_file) {
    unwrap(chat.set_messages(std::move(history)));
  } else if (arguments.system) {
    set_system_message(chat, *arguments.system);
  }
  if (!arguments.messages_file && !arguments.input.text)
    return converse(model, chat, arguments.reply, arguments.json, std::move(session), best_of);
  if (best_of) {
    const auto text = arguments.messages_file ? std::nullopt : std::optional<std::string_view>(question);
    unwrap(print_best_of(model, chat, text, *best_of, arguments.json, session.take_rebuilt()));
    session.save(chat);
    return 0;
  }

  Reply reply =
      unwrap(arguments.messages_file ? chat.respond(arguments.reply) : chat.send(question, arguments.reply));
  print_reply(model, reply, arguments.json, [&] { return chat.cache_status(); }, session.take_rebuilt());
  if (reply.status()) session.save(chat);
  conclude_only_reply(reply, arguments.reply, arguments.json);
  return 0;
}

}  // namespace kinglet::cli
