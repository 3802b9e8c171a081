#include "tools/cli/command_line.h"

#include <sstream>

#include "tools/cli/subcommand.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

constexpr const char* kUntilBest = "0 goes on until the held-out loss stops falling";
constexpr const char* kPlacementHelp =
    "attention, mlp, all, or names such as q_proj,v_proj (default attention)";
constexpr const char* kPairsHelp =
    "JSON with a prompt, a chosen reply and a rejected one in each line; may be repeated";

void declare_training(CLI::App& parent, Invocation& invocation) {
  Arguments& arguments = invocation.arguments;
  TrainerOptions& options = arguments.training;
  const auto store_rank = [&](const std::string& given) {
    options.rank =
        given == "auto" ? TrainerOptions::kAutoRank : static_cast<int>(parse_whole("--rank", given, 1, 256));
  };
  Subcommand lora(parent, "lora", "Train an adapter on texts or chats", run_train_lora, invocation);
  lora.data_option("Plain text, or JSON with a chat in each line; may be repeated");
  lora.course_options("The adapter to write", kUntilBest);
  CLI::Option* rank = lora.value("--rank", "N|auto", store_rank, "auto grows with the model (default 4)");
  CLI::Option* placement = lora.text("--placement", "LIST", options.placement, kPlacementHelp);
  lora.whole("--virtual-tokens", options.virtual_tokens, 0, kMaxTokens,
             "Tune a prompt this long, in place of LoRA")
      ->excludes(rank, placement);
  lora.whole("--batch-tokens", options.batch_tokens, 1, kMaxTokens, "Tokens in a step");
  lora.candidate_options();
  lora.model_options();

  Subcommand vocabulary(parent, "vocabulary", "Learn new tokens from plain text", run_train_vocabulary,
                        invocation);
  vocabulary.data_option("Text in the new language; may be repeated");
  vocabulary.course_options("The vocabulary pack to write", kUntilBest);
  vocabulary.whole("--tokens", arguments.vocabulary.tokens, 0, kMaxTokens,
                   "The most new tokens; 0 takes all that are frequent enough");
  const auto store_start = [&](const std::string& name) {
    using enum VocabularyStart;
    arguments.vocabulary.start = name == "mean" ? kMean : (name == "distilled" ? kDistilled : kRandom);
  };
  vocabulary.choice("--init", "mean|distilled|random", store_start, "Where their rows start (default mean)");
  vocabulary.flag("--input-only", arguments.vocabulary.input_only,
                  "The model reads them, but never writes them");
  vocabulary.budgeted_options();

  RewardOptions& scoring = arguments.reward_training;
  Subcommand reward(parent, "reward", "Learn to rank replies, from pairs or from a teacher", run_train_reward,
                    invocation);
  reward.data_option(kPairsHelp);
  reward.course_options("The reward model to write", "0 is one pass over the pairs, or two with LoRA");
  reward.whole("--layers", scoring.layers, 0, 1000,
               "How many of the model's first layers it runs; 0 is half");
  reward.whole("--rank", scoring.rank, 0, 256, "Of LoRA on those; 0 learns only a head");
  reward.text("--placement", "LIST", scoring.placement, kPlacementHelp);
  reward.whole("--batch-tokens", scoring.batch_tokens, 1, kMaxTokens,
               "Tokens in a step; an exchange may have half");
  reward.teacher_options();
  reward.teacher_scores_option();
  reward.text("--scores", "FILE", arguments.own_scores,
              "Keeps its own scores, for a student's --teacher-scores");
  reward.model_options();

  Subcommand draft(parent, "draft", "Train a shared draft on the model's own replies", run_train_draft,
                   invocation);
  draft.data_option("Chats whose requests it answers, or plain text that it is asked about; may be repeated");
  draft.text("-o,--output", "FILE", arguments.output,
             "The draft to write (default: where --draft auto looks)");
  draft.real("--minutes", arguments.minutes, 0, 1e6, "Stop after this long; 0 is no limit");
  draft.whole("--tokens", arguments.reply_tokens, 0, kMaxTokens,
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
  pack.sampler_options(arguments.default_sampling);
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
  distill.whole("--steps", arguments.training.steps, 0, kMaxTokens,
                "0 is two passes over the data, or up to four with --minutes");
  distill.real("--rate", arguments.rate, 0.001, 1000, "Times the usual learning rate");
  distill.seed(arguments.training.seed, "For the order of the data (default 0)");
  distill.processor_options();

  Subcommand card(app, "card", "Measure a packed model, and describe it in Markdown", run_card, invocation);
  card.text("-o,--output", "FILE", arguments.output, "The file to write (default: print it)");
  card.text("--reference", "MODEL", arguments.reference, "The unrounded model, for KL and for speed");
  card.text("--text", "FILE", arguments.input.file, "A text to score");
  card.optional_data("Chats whose replies to score");
  card.whole("--windows", arguments.card_windows, 1, kMaxTokens,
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
    arguments.thread_counts.push_back(static_cast<int>(parse_whole("--threads", given, 0, kMaxThreads)));
  };
  energy
      .choice(
          "--bits", kWidths, [&](const std::string& bits) { arguments.widths.push_back(bits); },
          "With commas between several, for each model that is not packed yet (default auto)")
      ->delimiter(',')
      ->take_all();
  energy.value("--threads", "N", store_threads, "With commas between several; 0 chooses by the CPU")
      ->delimiter(',')
      ->take_all();
  energy.whole("--prompt", arguments.energy.prompt, 1, kMaxTokens, "Tokens in a prompt");
  energy.whole("--depth", arguments.energy.depth, 0, kMaxTokens, "Tokens in the cache before decoding");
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
  perplexity.whole("--context", arguments.perplexity.context, 4, kMaxTokens, "Tokens in a window");
  perplexity.whole("--windows", arguments.perplexity.windows, 1, kMaxTokens, "The most windows to score");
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
  recall.whole("--context", arguments.recall.context, 1, kMaxTokens, "Tokens in a window");
  recall.whole("--windows", arguments.recall.windows, 1, kMaxTokens, "The most windows to read");
  recall.whole("--facts", arguments.recall.facts, 1, eval::RecallOptions::kMaxFacts, "Facts in each window");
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
  draft.whole("--prompts", arguments.prompts_per_group, 1, kMaxTokens, "From each group, evenly spread");
  draft.sampling_options(arguments.timed_reply);
  draft.session_options();

  Subcommand vocabulary(measures, "vocabulary", "Score one text with a vocabulary pack and without",
                        run_eval_vocabulary, invocation);
  vocabulary.vocabulary_option()->required();
  vocabulary
      .text("--text", "FILE", arguments.input.file,
            "The UTF-8 file to score, best with a sentence in each line")
      ->required();
  vocabulary.whole("--context", arguments.vocabulary_trial.context, 4, kMaxTokens, "Old tokens in a window");
  vocabulary.whole("--windows", arguments.vocabulary_trial.windows, 1, kMaxTokens,
                   "The most windows, evenly spread");
  vocabulary.whole("--endings", arguments.vocabulary_trial.endings, 0, kMaxTokens,
                   "The most sentences to pick an ending for");
  vocabulary.processor_options();

  Subcommand reward(measures, "reward", "Count the pairs that a reward model ranks rightly", run_eval_reward,
                    invocation);
  reward.data_option(kPairsHelp);
  reward.whole("--pairs", arguments.max_requests, 1, kMaxTokens, "The most pairs, evenly spread");
  reward.reward_options();
  reward.teacher_options();
  reward.teacher_scores_option();
  reward.model_options();

  Subcommand best_of(measures, "best-of",
                     "Have a teacher judge a reward model's picks, and an adapter's replies",
                     run_eval_best_of, invocation);
  best_of.data_option("JSON with a prompt in each line; may be repeated");
  best_of.candidate_options();
  best_of.real("--temperature", arguments.sampled_reply.temperature, 0, 1000, "For those replies");
  best_of.teacher_options();
  best_of.seed(arguments.training.seed, "For the replies (default 0)");
  best_of.session_options();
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
  chat.best_of_option("Sample this many replies at once, and show them all (default 4 with --reward)");
  chat.reward_options();
  chat.reply_options();

  Subcommand generate(app, "generate", "Continue a text, without the chat template", run_generate,
                      invocation);
  generate.text_source();
  generate.reply_options();

  Subcommand tokenize(app, "tokenize", "Print the token ids of a text", run_tokenize, invocation);
  tokenize.text_source();
  tokenize.vocabulary_option();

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
  bench.whole("--prompt", arguments.speed.prompt, 0, kMaxTokens, "Prompt tokens to time");
  bench.whole("--generate", arguments.speed.generate, 0, kMaxTokens, "Decoded tokens to time");
  bench.whole("--depth", arguments.speed.depth, 0, kMaxTokens, "Tokens in the cache beforehand");
  bench.whole("--batch", arguments.speed.batch, 1, 256, "Sessions that decode together");
  bench.whole("--runs", arguments.speed.runs, 1, 1000, "Runs to take the median of");
  bench.running_options();

  declare_device(app, invocation);
  declare_measures(*app.add_subcommand("eval", "Measure a model's quality, or a draft's gain"), invocation);
}

// The command path that was recognized, such as "kinglet eval perplexity".
std::string command_so_far(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return app.get_name() + (chosen.empty() ? "" : " " + command_so_far(*chosen.front()));
}

}  // namespace

std::optional<Invocation> parse_command_line(int argc, const char* const* argv) {
  Invocation invocation;
  CLI::App app("Runs, packs and measures small language models.", "kinglet");
  app.set_version_flag("--version", "kinglet " KINGLET_VERSION, "Print the version");
  app.require_subcommand(0, 1);  // with a minimum of 1, the error would not name a misspelled command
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
