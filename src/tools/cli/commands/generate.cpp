// `kinglet generate`: plain text completion, without the chat template.
#include "base/error.h"
#include "kinglet/session.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/reply_output.h"
#include "tools/cli/terminal/piped_input.h"

namespace kinglet::cli {

int run_generate(const Arguments& arguments) {
  const std::string text = read_prompt(arguments.input, LineEnds::kUnix);
  const AdaptedModel opened =
      open_adapted(arguments.model, arguments.adapters, arguments.session, arguments.draft);
  const Model& model = opened.model;
  Session session = unwrap(Session::create(model, opened.session));
  Reply reply = with_error_prefix(arguments.input.file.value_or("-p"), [&] {
    return unwrap(session.generate(unwrap(model.tokenize(text)), arguments.reply));
  });
  unwrap(print_reply(model, reply, arguments.json, [&] { return session.cache_status(); }));
  finish_single_reply(model, reply, arguments.reply, arguments.json);
  return 0;
}

}  // namespace kinglet::cli
