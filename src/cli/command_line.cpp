#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <limits>
#include <sstream>

#include "base/error.h"
#include "cli/console.h"
#include "cli/numbers.h"
#include "cli/tool_files.h"

namespace kinglet::cli {
namespace {

constexpr int kMostThreads = 256;
constexpr int kMostModels = 1000;
constexpr const char* kWidths = "f32|8|6|5|4";
constexpr int kMostTokens = 100'000'000;

std::shared_ptr<const CachePolicy> policy_named(const std::string& name) {
  if (name == "tiered") return CachePolicy::tiered();
  if (name == "merge") return CachePolicy::merge();
  return name == "window" ? CachePolicy::window() : CachePolicy::full();
}

// Declares one subcommand's options. Values arrive as text, since CLI11's own conversions read "010" as
// eight and "" as zero, and let NaN through a range.
class Subcommand {
 public:
  using Store = std::function<void(const std::string&)>;

  Subcommand(CLI::App& parent, const char* name, const char* help, decltype(Invocation::run) run,
             Invocation& invocation)
      : app_(*parent.add_subcommand(name, help)), arguments_(invocation.arguments) {
    app_.callback([&invocation, run] { invocation.run = run; });
    text("MODEL", "", arguments_.model.name, "A hub name, a Hugging Face folder or a .kinglet file")
        ->required();
    app_.add_flag("--json", arguments_.json, "Print the result as one JSON object");
  }

  CLI::Option* value(const char* name, const char* type, const Store& store, const std::string& help) {
    return app_.add_option(name, help)->type_name(type)->each(store);
  }

  template <class Text>
  CLI::Option* text(const char* name, const char* type, Text& target, const char* help) {
    return value(name, type, [&target](const std::string& given) { target = given; }, help);
  }

  CLI::Option* whole(const char* name, int& target, int least, int most, const char* help) {
    const auto store = [=, &target](const std::string& given) {
      target = static_cast<int>(parse_whole(name, given, least, most));
    };
    return value(name, "N", store, fmt::format("{} (default {})", help, target));
  }

  void real(const char* name, float& target, double least, double most, const char* help) {
    const auto store = [=, &target](const std::string& given) {
      target = static_cast<float>(parse_real(name, given, least, most));
    };
    value(name, "X", store, fmt::format("{} (default {})", help, target));
  }

  // `choices` has bars between them.
  CLI::Option* choice(const char* name, const char* choices, const Store& store, const char* help) {
    const auto checked = [=](const std::string& given) {
      if (std::ranges::count(CLI::detail::split(choices, '|'), given) == 0) {
        fail(ErrorCode::kInvalidArgument, "{} must be one of {}, not \"{}\"", name, choices, given);
      }
      store(given);
    };
    return value(name, choices, checked, help);
  }

  void text_source() {
    text("-p,--prompt", "TEXT", arguments_.input.text, "The text")
        ->excludes(text("--file", "FILE", arguments_.input.file, "A UTF-8 file that holds the text"));
  }

  void several_models() {
    app_.get_option("MODEL")
        ->expected(1, kMostModels)
        ->allow_extra_args()
        ->take_all()
        ->each([&models = arguments_.models](const std::string& name) { models.push_back(name); });
  }

  void bits_option() {
    choice(
        "--bits", kWidths, [&model = arguments_.model](const std::string& bits) { model.bits = bits; },
        "The precision of the weights (default 4)");
  }

  void kernels_option() {
    choice(
        "--kernels", "reference|avx2|avx512|neon|dotprod|i8mm",
        [&options = arguments_.model.options](const std::string& name) { options.kernels = name; },
        "The CPU path (default: the best here)");
  }

  void profile_option() {
    text("--profile", "FILE|off", arguments_.model.profile,
         "What tune has saved (default: the one in the cache)");
  }

  void meter_options() {
    choice(
        "--meter", "auto|battery|rapl|none",
        [&meter = arguments_.meter](const std::string& name) { meter = name; },
        "With none, or if auto finds none, energy is modelled (default auto)");
    text("--sysfs", "FOLDER", arguments_.sysfs, "Where the meters' files are (default /sys)");
  }

  void packing_options() {
    bits_option();
    whole("--threads", arguments_.model.options.threads, 0, kMostThreads, "Threads; 0 chooses by the CPU");
  }

  CLI::Option* adapter(const char* help) {
    std::vector<std::string>& paths = arguments_.adapters.paths;
    return value("--adapter", "PATH", [&paths](const std::string& path) { paths.push_back(path); }, help);
  }

  void adapter_options() {
    const auto store_scale = [&scales = arguments_.adapters.scales](const std::string& given) {
      scales.push_back(static_cast<float>(parse_real("--adapter-scale", given, -1000, 1000)));
    };
    adapter("A PEFT folder or a Kinglet adapter file; may be repeated")->take_all();
    value("--adapter-scale", "X", store_scale, "One for each --adapter, in their order (default 1)")
        ->take_all();
  }

  void processor_options() {
    packing_options();
    app_.add_flag("--openmp", arguments_.model.openmp, "Use OpenMP's threads instead of the built-in pool");
    kernels_option();
    profile_option();
  }

  void model_options() {
    processor_options();
    ModelOptions& options = arguments_.model.options;
    value(
        "--memory", "SIZE", [&](const std::string& size) { options.memory = parse_size("--memory", size); },
        "The most memory for the weights and all else, such as 600MB");
  }

  template <class Seed>
  void seed(Seed& target, const char* help) {
    const auto store = [&](const std::string& given) {
      target = parse_whole("--seed", given, 0, std::numeric_limits<std::uint64_t>::max());
    };
    value("--seed", "N", store, help);
  }

  void running_options() {
    model_options();
    adapter_options();
    SessionOptions& session = arguments_.session;
    whole("--prompt-threads", arguments_.model.options.prompt_threads, 0, kMostThreads,
          "Threads for prompts; 0 follows --threads");
    choice(
        "--cache-policy", "tiered|merge|window|full",
        [&](const std::string& name) { session.cache_policy = policy_named(name); },
        "What the cache does once it is full (default tiered, or full with f32 weights)");
    value(
        "--cache-budget", "SIZE",
        [&](const std::string& size) { session.cache_budget = parse_size("--cache-budget", size); },
        "The most memory for the cache, such as 12MB");
  }

  void session_options() {
    running_options();
    whole("--context", arguments_.session.context, 0, kMostTokens,
          "The most tokens held before the cache compresses; 0 is the model's own, up to 8192");
  }

  void draft_option() {
    text("--draft", "off|lookup|auto|PATH", arguments_.draft,
         "What guesses ahead: PATH is a trained draft or a smaller model (default auto)");
  }

  CLI::Option* optional_data(const char* help) {
    std::vector<std::string>& files = arguments_.data_files;
    return value(
               "--data", "FILE", [&files](const std::string& path) { files.push_back(path); }, help)
        ->take_all();
  }

  void data_option(const char* help) { optional_data(help)->required(); }

  void exam_options() {
    text("--replies", "FILE", arguments_.replies, "Keeps the model's replies, to go on from or compare with");
    text("--reference-replies", "FILE", arguments_.reference_replies, "The replies to compare with");
    whole("--prompts", arguments_.exam_prompts, 1, kMostTokens, "The most prompts, evenly spread");
    whole("--max-tokens", arguments_.answer_tokens, 1, 8192, "The longest reply");
  }

  void flag(const char* name, bool& target, const char* help) { app_.add_flag(name, target, help); }

  void reply_options() {
    session_options();
    draft_option();
    sampling_options(arguments_.reply);
    real("--pace", arguments_.reply.pace, 0, 1e6, "The most tokens a second; 0 is no limit");
    value(
        "--schema", "FILE",
        [&reply = arguments_.reply](const std::string& path) { reply.schema = read_schema(path); },
        "A JSON schema that the reply will fit");
  }

  void sampling_options(ReplyOptions& reply) {
    real("--temperature", reply.temperature, 0, 1000, "0 always takes the likeliest token");
    whole("--top-k", reply.top_k, 0, kMostTokens, "Sample from this many tokens; 0 is off");
    real("--top-p", reply.top_p, 0, 1, "Sample from this share of the probability; 1 is off");
    real("--min-p", reply.min_p, 0, 1, "Drop tokens below this share of the likeliest; 0 is off");
    real("--repetition-penalty", reply.repetition_penalty, 0.001, 1000,
         "On the last --context tokens; 1 is off");
    seed(reply.seed, "Makes sampling repeatable");
    whole("--max-tokens", reply.max_tokens, 0, kMostTokens,
          "The longest reply; 0 is the context, or 8192 if more");
    value(
        "--stop", "TEXT", [&](const std::string& stop) { reply.stop.push_back(stop); },
        "End the reply before this text; may be repeated")
        ->take_all();
  }

 private:
  CLI::App& app_;
  Arguments& arguments_;
};

void declare_training(CLI::App& parent, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;
  TrainerOptions& options = arguments.training;
  const auto store_rank = [&](const std::string& given) {
    options.rank =
        given == "auto" ? TrainerOptions::kAutoRank : static_cast<int>(parse_whole("--rank", given, 1, 256));
  };
  Subcommand lora(parent, "lora", "Train an adapter on texts or chats", run_train_lora, invocation);
  lora.data_option("Plain text, or JSON with a chat in each line; may be repeated");
  lora.text("-o,--output", "FILE", arguments.output, "The adapter to write")->required();
  lora.real("--minutes", arguments.minutes, 0, 1e6, "Stop after this long; 0 is no limit");
  lora.whole("--steps", options.steps, 0, kMostTokens, "0 goes on until the held-out loss stops falling");
  lora.text("--checkpoint", "FILE", arguments.checkpoint_file,
            "Go on from this file if it exists, and save to it");
  CLI::Option* rank = lora.value("--rank", "N|auto", store_rank, "auto grows with the model (default 4)");
  CLI::Option* placement =
      lora.text("--placement", "LIST", options.placement,
                "attention, mlp, all, or names such as q_proj,v_proj (default attention)");
  lora.whole("--virtual-tokens", options.virtual_tokens, 0, kMostTokens,
             "Tune a prompt this long, in place of LoRA")
      ->excludes(rank, placement);
  lora.whole("--batch-tokens", options.batch_tokens, 1, kMostTokens, "Tokens in a step");
  lora.real("--learning-rate", options.learning_rate, 0, 1, "0 suits the kind of adapter");
  lora.seed(options.seed, "For the first weights and the order of the data (default 0)");
  lora.model_options();

  Subcommand draft(parent, "draft", "Train a shared draft on the model's own replies", run_train_draft,
                   invocation);
  draft.data_option("Chats whose requests it answers, or plain text that it is asked about; may be repeated");
  draft.text("-o,--output", "FILE", arguments.output,
             "The draft to write (default: where --draft auto looks)");
  draft.real("--minutes", arguments.minutes, 0, 1e6, "Stop after this long; 0 is no limit");
  draft.whole("--tokens", arguments.reply_tokens, 0, kMostTokens,
              "Of requests and replies; 0 is what --minutes allows, or else 500000");
  draft.whole("--passes", arguments.passes, 1, 1000, "Over those tokens");
  draft.whole("--layers", arguments.shared_layers, 0, 1000,
              "How many of the model's layers each guess goes through");
  draft.text("--checkpoint", "FOLDER", arguments.checkpoint_file,
             "Keeps the replies and the progress, to go on from (default: the output with .work added)");
  draft.seed(options.seed, "For the requests, the first weights and the order (default 0)");
  draft.processor_options();
}

void declare_packing(CLI::App& app, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;
  Subcommand pack(app, "pack", "Write a model as one .kinglet file", run_pack, invocation);
  pack.text("-o,--output", "FILE", arguments.output, "The file to write")->required();
  pack.text("--chat-template", "FILE", arguments.template_file,
            "A Jinja template, in place of the model's own");
  pack.text("--merge-adapter", "PATH", arguments.merge_adapter,
            "A LoRA adapter to add to the weights for good");
  pack.packing_options();
  const auto store_size = [&](const std::string& size) {
    arguments.size = parse_size("--size", size);
    if (arguments.size == 0) fail(ErrorCode::kInvalidArgument, "--size must be above 0, such as 700MB");
  };
  pack.value("--size", "SIZE", store_size, "The most bytes, such as 700MB; each matrix gets its own width")
      ->excludes("--bits");
  const auto store_effort = [&](const std::string& name) {
    arguments.effort = name == "fast" ? Effort::kFast : (name == "good" ? Effort::kGood : Effort::kBest);
  };
  pack.choice("--effort", "fast|good|best", store_effort,
              "Each is more faithful than the last, and takes over ten times as long (default fast)");
  pack.optional_data("Text or chats to be faithful on, in place of the model's own; may be repeated");

  Subcommand distill(app, "distill", "Train a rounded model on a teacher's predictions", run_distill,
                     invocation);
  distill
      .text("--teacher", "MODEL", arguments.teacher,
            "The model's own source, or a larger one with its vocabulary")
      ->required();
  distill.data_option("Plain text, or JSON with a chat in each line; may be repeated");
  distill.text("-o,--output", "FILE", arguments.output, "The model to write")->required();
  distill.real("--minutes", arguments.minutes, 0, 1e6, "Train for this long; 0 is no limit");
  distill.whole("--steps", arguments.training.steps, 0, kMostTokens,
                "0 is two passes over the data, or up to four with --minutes");
  distill.real("--rate", arguments.rate, 0.001, 1000, "Times the usual learning rate");
  distill.seed(arguments.training.seed, "For the order of the data (default 0)");
  distill.processor_options();

  Subcommand card(app, "card", "Measure a packed model, and describe it in Markdown", run_card, invocation);
  card.text("-o,--output", "FILE", arguments.output, "The file to write (default: print it)");
  card.text("--reference", "MODEL", arguments.reference, "The unrounded model, for KL and for speed");
  card.text("--text", "FILE", arguments.input.file, "A text to score");
  card.optional_data("Chats whose replies to score");
  card.whole("--windows", arguments.card_windows, 1, kMostTokens,
             "The most windows of that text, and the most chats");
  card.text("--instructions", "FILE", arguments.exam_file, "IFEval's prompts");
  card.exam_options();
  card.text("--source", "NAME", arguments.source, "Where the model is from, if the file does not say");
  card.text("--licence", "NAME", arguments.licence, "Its licence, if the file does not say");
  card.processor_options();
}

void declare_device(CLI::App& app, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;
  Subcommand energy(app, "energy", "Measure or model the joules for each token, of one or more models",
                    run_energy, invocation);
  energy.several_models();
  const auto store_threads = [&](const std::string& given) {
    arguments.thread_counts.push_back(static_cast<int>(parse_whole("--threads", given, 0, kMostThreads)));
  };
  energy
      .choice(
          "--bits", kWidths, [&](const std::string& bits) { arguments.widths.push_back(bits); },
          "With commas between several, for each model that is not packed yet (default 4)")
      ->delimiter(',')
      ->take_all();
  energy.value("--threads", "N", store_threads, "With commas between several; 0 chooses by the CPU")
      ->delimiter(',')
      ->take_all();
  energy.whole("--prompt", arguments.energy.prompt, 1, kMostTokens, "Tokens in a prompt");
  energy.whole("--depth", arguments.energy.depth, 0, kMostTokens, "Tokens in the cache before decoding");
  energy.real("--seconds", arguments.measured_seconds, 0.01, 3600,
              "For each of prompts, decoding and idling");
  energy.text("--plot", "FILE", arguments.plot_file, "An SVG file to write");
  energy.meter_options();
  energy.kernels_option();
  energy.profile_option();

  Subcommand tune(app, "tune", "Find this device's best threads, cores and prompt chunk, for later runs",
                  run_tune, invocation);
  tune.choice(
      "--goal", "speed|energy",
      [&](const std::string& name) {
        arguments.goal = name == "speed" ? TuneGoal::kSpeed : TuneGoal::kEnergy;
      },
      "energy is the least within 8% of the best speed (default speed)");
  tune.real("--seconds", arguments.tuning_seconds, 0.01, 3600, "The most that it takes");
  tune.text("--profile", "FILE", arguments.model.profile,
            "The file to write (default: the one in the cache)");
  tune.meter_options();
  tune.bits_option();
  tune.kernels_option();
}

void declare_measures(CLI::App& measures, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;
  Subcommand perplexity(measures, "perplexity", "Score a text, and compare with a float32 reference",
                        run_eval_perplexity, invocation);
  CLI::Option* scored_text =
      perplexity.text("--text", "FILE", arguments.input.file, "The UTF-8 file to score");
  perplexity.optional_data("Chats whose replies to score in its place, each as a window")
      ->excludes(scored_text);
  perplexity.whole("--context", arguments.perplexity.context, 4, kMostTokens, "Tokens in a window");
  perplexity.whole("--windows", arguments.perplexity.windows, 1, kMostTokens, "The most windows to score");
  perplexity.text("--reference", "MODEL", arguments.reference, "The model to compare with");
  perplexity.running_options();

  Subcommand instructions(measures, "instructions", "Check replies against IFEval's rules",
                          run_eval_instructions, invocation);
  instructions.data_option("JSON with a prompt and its rules in each line, as in IFEval");
  instructions.text("--reference", "MODEL", arguments.reference,
                    "The model to compare with; f32, unless it is packed");
  instructions.exam_options();
  instructions.processor_options();

  Subcommand recall(measures, "recall", "Plant facts in a text, and ask for them at its end", run_eval_recall,
                    invocation);
  recall.text("--text", "FILE", arguments.input.file, "The UTF-8 file to plant them in")->required();
  recall.whole("--context", arguments.recall.context, 1, kMostTokens, "Tokens in a window");
  recall.whole("--windows", arguments.recall.windows, 1, kMostTokens, "The most windows to read");
  recall.whole("--facts", arguments.recall.facts, 1, eval::RecallOptions::kMostFacts, "Facts in each window");
  recall.running_options();

  Subcommand draft(measures, "draft", "Time replies with drafts against plain decoding", run_eval_draft,
                   invocation);
  draft.data_option(
      "JSON with a prompt and its \"category\" in each line, as in Spec-Bench; may be repeated");
  draft
      .value(
          "--draft", "lookup|auto|PATH",
          [&](const std::string& choice) { arguments.drafts.push_back(choice); },
          "A draft to time; may be repeated (default auto)")
      ->take_all();
  draft.flag("--alone", arguments.alone, "Also time each draft without prompt lookup");
  draft.whole("--prompts", arguments.prompts_per_group, 1, kMostTokens, "From each group, evenly spread");
  draft.sampling_options(arguments.timed_reply);
  draft.session_options();
}

void declare_commands(CLI::App& app, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;

  Subcommand chat(app, "chat", "Talk to a model; interactive without a message", run_chat, invocation);
  chat.text("-p,--prompt", "TEXT", arguments.input.text, "Answer this message and end")
      ->excludes(
          chat.text("--messages", "FILE", arguments.messages_file, "Answer the conversation in a JSON file"));
  chat.text("--system", "TEXT", arguments.system, "The system message");
  chat.text("--session", "FILE", arguments.session_file, "Go on from this file if it exists, and save to it");
  chat.text("--tools", "FILE", arguments.tools_file, "A JSON list of functions that the model may call");
  const auto store_choice = [&](const std::string& name) {
    arguments.reply.tool_choice =
        name == "auto" ? ToolChoice::kAuto : (name == "none" ? ToolChoice::kNone : ToolChoice::kRequired);
  };
  chat.choice("--tool-choice", "auto|none|required", store_choice, "Whether it calls one (default auto)");
  chat.choice(
      "--thinking", "on|off", [&](const std::string& name) { arguments.thinking = name == "on"; },
      "For a model that can think before it replies (default: its own choice)");
  chat.reply_options();

  Subcommand generate(app, "generate", "Continue a text, without the chat template", run_generate,
                      invocation);
  generate.text_source();
  generate.reply_options();

  Subcommand(app, "tokenize", "Print the token ids of a text", run_tokenize, invocation).text_source();

  Subcommand info(app, "info", "Describe a model and the memory that it needs", run_info, invocation);
  info.session_options();
  info.draft_option();

  declare_packing(app, invocation);

  Subcommand convert(app, "convert-adapter", "Turn a PEFT folder into a Kinglet adapter file, or back",
                     run_convert_adapter, invocation);
  convert.adapter("The PEFT folder or the Kinglet adapter file to read")->required();
  convert.text("-o,--output", "PATH", arguments.output, "The file or the folder to write")->required();
  convert.packing_options();

  declare_training(*app.add_subcommand("train", "Train a small file that a model can use"), invocation);

  Subcommand bench(app, "bench", "Measure prompt and decoding speed", run_bench, invocation);
  bench.whole("--prompt", arguments.speed.prompt, 0, kMostTokens, "Prompt tokens to time");
  bench.whole("--generate", arguments.speed.generate, 0, kMostTokens, "Decoded tokens to time");
  bench.whole("--depth", arguments.speed.depth, 0, kMostTokens, "Tokens in the cache beforehand");
  bench.whole("--batch", arguments.speed.batch, 1, 256, "Sessions that decode together");
  bench.whole("--runs", arguments.speed.runs, 1, 1000, "Runs to take the median of");
  bench.running_options();

  declare_device(app, invocation);
  declare_measures(*app.add_subcommand("eval", "Measure a model's quality, or a draft's gain"), invocation);
}

// "kinglet eval perplexity", as far as it was recognised.
std::string command_so_far(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return app.get_name() + (chosen.empty() ? "" : " " + command_so_far(*chosen.front()));
}

}  // namespace

std::optional<Invocation> parse_command_line(int argc, const char* const* argv) {
  Invocation invocation;
  CLI::App app("Runs, packs and measures small language models.", "kinglet");
  app.set_version_flag("--version", "kinglet " KINGLET_VERSION, "Print the version");
  app.require_subcommand(0, 1);  // with a least of one, a misspelt command would go unnamed
  declare_commands(app, invocation);
  try {
    app.parse(argc, argv);
    if (invocation.run == nullptr) throw CLI::RequiredError("a command");
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    print(text.str());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kInvalidArgument, "{}. See `{} --help`.", error.what(), command_so_far(app));
  }
  return invocation;
}

}  // namespace kinglet::cli
