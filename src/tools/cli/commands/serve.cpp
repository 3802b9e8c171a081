// `kinglet serve`: OpenAI's API over HTTP.
#include <fmt/ranges.h>

#include "base/strings.h"
#include "base/usable_memory.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/environment.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/server/json_text.h"
#include "tools/server/server.h"

namespace kinglet::cli {
namespace {

// The key is no flag's value, since other users can read a process's arguments.
std::string read_api_key(const std::optional<std::string>& file) {
  const std::optional<std::string> given =
      file ? read_text_file(*file, LineEnds::kUnix) : env_variable({"KINGLET_API_KEY"});
  if (!given) return "";
  const std::string_view key = trim(*given, " \t\r\n");
  if (key.empty() || !std::ranges::all_of(key, [](char byte) { return byte > ' ' && byte <= '~'; }))
    fail(ErrorCode::kInvalidArgument, "{} must hold one key, of ASCII with no spaces",
         file.value_or("KINGLET_API_KEY"));
  return std::string(key);
}

server::AccessPolicy access_policy(const ServeArguments& serving, const server::Listener& listener) {
  std::ranges::for_each(serving.allowed_hosts, server::check_allowed_host);
  std::ranges::for_each(serving.allowed_origins, server::check_allowed_origin);
  server::AccessPolicy access = {listener.is_loopback(), serving.allowed_hosts, serving.allowed_origins,
                                 read_api_key(serving.key_file)};
  access.hosts.push_back(serving.host);
  // Another host name means a proxy in front, through which others reach a server on loopback.
  if (access.key.empty() && (!access.is_loopback || !serving.allowed_hosts.empty())) {
    fail(ErrorCode::kInvalidArgument,
         "{} lets other machines in, so it needs a key. Set KINGLET_API_KEY, or give --api-key-file.",
         access.is_loopback ? "--allow-host" : "--host " + serving.host);
  }
  return access;
}

// A local model goes by its file's name alone, so that clients do not learn the path.
std::string served_name(const std::string& given) {
  std::error_code ignored;
  if (!std::filesystem::exists(given, ignored)) return given;
  const std::filesystem::path path = std::filesystem::absolute(given).lexically_normal();
  if (!std::filesystem::is_directory(path, ignored)) return path.stem().string();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

// Clients decide how many KV caches there are, so there is always a budget.
void set_default_budget(const AdaptedModel& opened) {
  const MemoryUse one_session = unwrap(opened.model.estimate_memory(opened.session));
  unwrap(opened.model.set_memory(
      std::max(usable_memory() / 2, (one_session.mapped + one_session.dirty) * 5 / 4 + 32_MB)));
}

}  // namespace

int run_serve(const Arguments& arguments) {
  const ServeArguments& serving = arguments.serving;
  server::Listener listener(serving.host, serving.port);
  server::ServerSetup setup = {.access = access_policy(serving, listener),
                               .parallel = serving.parallel,
                               .max_waiting = serving.max_waiting};
  const AdaptedModel opened = open_adapted(arguments.model, arguments.adapters, arguments.session,
                                           arguments.draft, Encoders::kAllowed);
  if (opened.model.info().is_reranker)
    fail(ErrorCode::kUnsupported, "{} is a reranker, for which OpenAI's API has no call",
         arguments.model.name);
  if (arguments.model.options.memory == 0) set_default_budget(opened);
  setup.session = opened.session;
  const server::ServedModel first = {opened.model, serving.name.value_or(served_name(arguments.model.name))};
  (opened.model.info().embedding_size > 0 ? setup.embedder : setup.generator) = first;
  if (const std::optional<std::string>& name = serving.embedding_model) {
    if (setup.embedder)
      fail(ErrorCode::kInvalidArgument, "MODEL is an embedding model already. Leave out --embedding-model.");
    const Model model = open_secondary_model(arguments.model, *name, "auto");
    if (model.info().embedding_size == 0)
      fail(ErrorCode::kInvalidArgument, "{} is not an embedding model", *name);
    share_memory(opened.model, model, "the embedding model");
    setup.embedder = {model, served_name(*name)};
  }

  const auto announce = [&] {
    std::vector<std::string> names;
    for (const auto& served : {setup.generator, setup.embedder}) {
      if (served) names.push_back(server::json_string(served->name));
    }
    print(arguments.json
              ? fmt::format("{{\"url\":\"{}/v1\",\"models\":[{}]}}\n", listener.url(), fmt::join(names, ","))
              : fmt::format("Serving {} at {}/v1\n", fmt::join(names, " and "), listener.url()));
  };
  const CatchInterrupts interrupt_guard;
  server::serve(listener, setup, announce, [] { return interrupted() || terminating(); });
  return 0;
}

}  // namespace kinglet::cli
