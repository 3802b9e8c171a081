// `kinglet chat`: one reply to -p or --messages, or else an interactive chat.
#include "kinglet/chat.h"

#include <unistd.h>

#include "base/error.h"
#include "text/utf8.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/data/messages_file.h"
#include "tools/cli/data/tool_files.h"
#include "tools/cli/interactive_chat.h"
#include "tools/cli/reply_output.h"
#include "tools/cli/session_file.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/piped_input.h"

namespace kinglet::cli {
namespace {

// The conversation from --messages, --tools and --system. It has no messages without --messages.
Conversation initial_conversation(const Arguments& arguments) {
  Conversation conversation =
      arguments.messages_file ? read_messages(*arguments.messages_file) : Conversation();
  if (arguments.tools_file) {
    if (!conversation.tools.empty())
      fail(ErrorCode::kInvalidArgument, "{} has tools already. Leave out --tools.", *arguments.messages_file);
    conversation.tools = read_tools(*arguments.tools_file);
  }
  if (!arguments.messages_file || !arguments.system) return conversation;
  if (conversation.messages.front().role == "system") {
    fail(ErrorCode::kInvalidArgument, "{} has a system message already. Leave out --system.",
         *arguments.messages_file);
  }
  conversation.messages.insert(conversation.messages.begin(), {"system", *arguments.system});
  return conversation;
}

std::optional<BestOfOptions> best_of_options(const Arguments& arguments, const Model& model) {
  if (arguments.best_of == 0 && !arguments.reward.is_given()) return std::nullopt;
  BestOfOptions options = {.reply = arguments.reply};
  if (arguments.best_of > 0) options.count = arguments.best_of;
  if (!arguments.reward.is_given()) return options;
  const OpenedReward opened = open_reward(arguments.reward, arguments.model, model);
  if (opened.other_model && arguments.model.options.memory > 0)
    share_memory(model, *opened.other_model, "the reward model");
  options.reward = opened.reward;
  return options;
}

// Replies to `question`, or without one to the existing history.
void answer_once(const Arguments& arguments, const Model& model, Chat& chat, SessionFile& session,
                 const std::optional<std::string>& question, std::optional<BestOfOptions> best_of) {
  const ReplyOptions options =
      question ? arguments.reply : reply_options_for(chat.messages(), arguments.reply);
  if (best_of) {
    best_of->reply = options;
    const std::vector<Candidate> candidates =
        unwrap(print_best_of(model, chat, question, *best_of, arguments.json, session.take_rebuilt(),
                             [&] { session.save(chat); }));
    return unwrap(check_finished(model, candidates.front(), options));
  }
  Reply reply = unwrap(question ? chat.send(*question, options) : chat.respond(options));
  const Result<void> printed =
      print_reply(model, reply, arguments.json, [&] { return chat.cache_status(); }, session.take_rebuilt());
  if (reply.status()) session.save(chat);
  unwrap(printed);
  finish_single_reply(model, reply, options, arguments.json);
}

}  // namespace

int run_chat(const Arguments& arguments) {
  if (arguments.system) text::require_utf8(*arguments.system, "the text of --system");
  Conversation conversation = initial_conversation(arguments);
  std::vector<Message>& history = conversation.messages;
  std::optional<std::string> question;
  if (arguments.input.text) question = read_prompt(arguments.input, LineEnds::kKeep);
  const bool is_interactive = !question && !arguments.messages_file;
  SessionFile session(arguments.session_file, arguments.system);
  std::optional<TerminalInput> terminal;  // set up early, to catch a paste while the model loads
  if (is_interactive && isatty(STDIN_FILENO) != 0) terminal.emplace();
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
  ChatOptions options = {.system = arguments.system,
                         .session = opened.session,
                         .tools = conversation.tools,
                         .thinking = arguments.thinking ? arguments.thinking : conversation.thinking};
  // Passed here so that too small a --memory fails once, naming the size that this system prompt needs.
  if (!history.empty() && history.front().role == "system") options.system = history.front().content;
  Chat chat = with_error_prefix(arguments.model.name, [&] { return unwrap(Chat::create(model, options)); });
  if (!arguments.tools_file && options.tools.empty()) session.adopt_saved_tools(model, options);
  if (is_interactive) {
    fail_if_interrupted();
    return run_interactive_chat(model, chat, arguments.reply, arguments.json, std::move(session), best_of,
                                terminal ? &*terminal : nullptr);
  }
  const CatchInterrupts interrupt_guard;  // until the turn is saved
  const SessionFile::Turn turn = session.begin_turn(chat);
  if (arguments.messages_file) unwrap(chat.set_messages(std::move(history)));
  answer_once(arguments, model, chat, session, question, best_of);
  return 0;
}

}  // namespace kinglet::cli
