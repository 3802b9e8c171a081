#include "tools/cli/card_text.h"

#include <fmt/ranges.h>

#include <cctype>
#include <map>

#include "base/error.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet::cli {
namespace {

using Words = std::vector<std::string>;

// Names come from users and files, so characters that would break the Markdown are replaced.
std::string tamed(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return std::iscntrl(byte) != 0 || byte == '`' || byte == '|'; }, '?');
  return text;
}

std::string code(const std::string& text) { return "`" + tamed(text) + "`"; }

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 ||
           std::string_view("-_./:=+,@").find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char byte : tamed(word)) quoted += byte == '\'' ? R"('\'')" : std::string(1, byte);
  return quoted + "'";
}

// Drops the folder, which means nothing to the card's readers.
std::string file_name(const std::string& path) { return std::filesystem::path(path).filename().string(); }

std::string row(const Words& cells) { return fmt::format("| {} |\n", fmt::join(cells, " | ")); }
std::string heading_row(const Words& cells) {
  return row(cells) + fmt::format("|{}|\n", fmt::join(Words(cells.size(), "---"), "|"));
}
std::string megabytes(std::uint64_t bytes) {
  return fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}
std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

class Card {
 public:
  Card(const Arguments& arguments, const Model& model, const Findings& findings)
      : arguments_(arguments),
        engine_(*runtime::Access::engine(model)),
        history_(engine_.description().history),
        found_(findings),
        name_(file_name(arguments.model.name)),
        source_(arguments.source.value_or(history_.source)) {}

  std::string text() const {
    return fmt::format(
        "# {}\n\n{}\n## Quality\n\n{}\n## Speed and memory\n\n{}\n## Bits for each tensor\n\n{}\n## To make "
        "and measure it again\n\n{}",
        code(name_), summary(), quality(), speed(), widths(), commands());
  }

 private:
  std::string summary() const {
    const ModelInfo& info = engine_.info();
    const std::string licence = arguments_.licence.value_or(history_.licence);
    const std::string revision = history_.revision.empty() ? "" : ", revision " + code(history_.revision);
    return heading_row({"Source", source_.empty() ? "Not recorded" : code(source_) + revision}) +
           row({"Licence", licence.empty() ? "Not recorded. The source's applies." : code(licence)}) +
           row({"Model", fmt::format("{}, {} parameters, {} tokens of context", code(info.architecture),
                                     with_commas(info.parameters), with_commas(info.trained_context))}) +
           row({"File", fmt::format("{} bytes, {:.2f} bits a weight", with_commas(info.file_bytes),
                                    8.0 * static_cast<double>(info.file_bytes) /
                                        static_cast<double>(info.parameters))}) +
           row({"Checkpoint", code(info.checkpoint)});
  }

  static std::string scored(const std::string& what, const std::optional<eval::Perplexity>& result) {
    if (!result) return "";
    Words cells = {what, with_commas(result->scored_tokens), fmt::format("{:.3f}", result->perplexity)};
    if (const auto& other = result->comparison)
      cells.insert(cells.end(), {fmt::format("{:.3f}", other->reference_perplexity),
                                 fmt::format("{:.4f}", other->kl), percent(other->top1)});
    return row(cells);
  }

  std::string quality() const {
    if (!found_.text && !found_.chats && !found_.exam)
      return "Not measured. Give `--text`, `--data` or `--instructions`.\n";
    Words parts;
    if (found_.text || found_.chats) {
      Words heads = {"On", "Tokens", "Perplexity"};
      if (arguments_.reference) heads.insert(heads.end(), {"In f32", "KL from f32", "Same first choice"});
      Words chat_files;
      for (const std::string& file : arguments_.data_files) chat_files.push_back(code(file_name(file)));
      parts.push_back(heading_row(heads) +
                      scored(code(file_name(arguments_.input.file.value_or(""))), found_.text) +
                      scored(fmt::format("Replies in {}", fmt::join(chat_files, ", ")), found_.chats));
    }
    if (found_.exam) parts.push_back(instructions(*found_.exam));
    return fmt::format("{}", fmt::join(parts, "\n"));
  }

  std::string instructions(const IfevalDataset& exam) const {
    const auto scores = [](const std::string& name, const IfevalResult& sitting) {
      const eval::Scores all = eval::score(sitting.marks);
      return row({name, percent(all.mean()), percent(all.prompts_strict), percent(all.rules_strict),
                  percent(all.prompts_loose), percent(all.rules_loose)});
    };
    std::string text = heading_row({fmt::format("IFEval, {} prompts", exam.tasks.size()), "Mean",
                                    "Prompts, strict", "Rules, strict", "Prompts, loose", "Rules, loose"}) +
                       scores("This file", found_.sitting);
    if (const auto& other = found_.reference_sitting) {
      const eval::Interval kept = eval::compare(found_.sitting.marks, other->marks).kept;
      text += scores(
          other->bits.empty() ? "The reference" : "The reference, with " + code("--bits " + other->bits),
          *other);
      if (std::isfinite(kept.low))
        text += fmt::format("\nIt keeps {} of the reference's mean. The paired 95% interval is {} to {}.",
                            percent(kept.value), percent(kept.low), percent(kept.high));
    }
    text += fmt::format("\nReplies are greedy, of up to {} tokens.\n", with_commas(arguments_.answer_tokens));
    for (const auto& [type, count] : exam.left_out)
      text += fmt::format("The {} rules of type {} are left out.\n", count, code(type));
    return text;
  }

  std::string speed() const {
    const ModelInfo& info = engine_.info();
    const device::Speed& speed = found_.speed;
    const std::string gain =
        found_.times_reference ? fmt::format(", {:.1f} times the speed of f32", *found_.times_reference) : "";
    return fmt::format(
               "Measured on the machine that wrote this card, with the {} kernels. Threads: {} for prompts "
               "and {} for decoding.\n\n",
               code(info.kernels), info.prompt_threads, info.threads) +
           heading_row({"Measure", "Result"}) +
           row({fmt::format("A prompt of {} tokens", found_.timed.prompt),
                fmt::format("{:.0f} ms, {:.0f} tokens a second",
                            1000 * found_.timed.prompt / speed.prefill_tokens_per_s,
                            speed.prefill_tokens_per_s)}) +
           row({"Each token of a reply, with no draft",
                fmt::format("{:.1f} ms, {:.1f} tokens a second{}", 1000 / speed.decode_tokens_per_s,
                            speed.decode_tokens_per_s, gain)}) +
           row({"Peak resident memory meanwhile", megabytes(found_.peak_bytes)}) +
           row({fmt::format("Estimated for a full session of {} tokens", with_commas(found_.context)),
                fmt::format("{} mapped and {} dirty", megabytes(found_.memory.mapped),
                            megabytes(found_.memory.dirty))});
  }

  std::string bits_of(graph::WeightId weight) const {
    return std::to_string(static_cast<int>(engine_.weights()[weight].matrix.width));
  }

  std::string widths() const {
    const graph::Graph& graph = engine_.graph();
    std::string text =
        graph.embedding() == graph.head()
            ? fmt::format("The embedding, which is also the head, has {}.", bits_of(graph.head()))
            : fmt::format("The embedding has {}, and the head {}.", bits_of(graph.embedding()),
                          bits_of(graph.head()));
    text += " Norms and biases have 32.\n";
    std::map<Words, std::string> tables;  // one for each kind of layer
    for (int index = 0; index < graph.layer_count(); ++index) {
      Words names = {"Layer"};
      Words cells = {std::to_string(index)};
      for (graph::ValueId id = graph.layers[index].input + 1; id <= graph.layers[index].output; ++id) {
        if (graph.ops[id].kind != graph::OpKind::kLinear) continue;
        const std::filesystem::path name =
            graph.weights[graph.ops[id].weight].name;  // as in mlp.up_proj.weight
        names.push_back(name.stem().extension().string().substr(1));
        cells.push_back(bits_of(graph.ops[id].weight));
      }
      tables[names] += row(cells);
    }
    for (const auto& [names, rows] : tables) text += '\n' + heading_row(names) + rows;
    return text;
  }

  Words card_options(const std::string& source) const {
    Words words;
    const auto add_file = [&](const char* option, const std::optional<std::string>& path) {
      if (path) words.insert(words.end(), {option, file_name(*path)});
    };
    const auto add_number = [&](const char* option, int Arguments::* field) {
      if (arguments_.*field != Arguments().*field)
        words.insert(words.end(), {option, std::to_string(arguments_.*field)});
    };
    if (arguments_.reference) words.insert(words.end(), {"--reference", source});
    add_file("--text", arguments_.input.file);
    for (const std::string& file : arguments_.data_files) add_file("--data", file);
    add_number("--windows", &Arguments::card_windows);
    add_file("--instructions", arguments_.exam_file);
    add_file("--reference-replies", arguments_.reference_replies);
    add_number("--prompts", &Arguments::ifeval_prompts);
    add_number("--max-tokens", &Arguments::answer_tokens);
    return words;
  }

  std::string commands() const {
    std::string lines;
    const auto add = [&](Words words, const Words& options) {
      words.insert(words.end(), options.begin(), options.end());
      std::ranges::transform(words, words.begin(), shell_word);
      lines += fmt::format("kinglet {}\n", fmt::join(words, " "));
    };
    const std::string source = source_.empty() ? "SOURCE" : source_;
    std::string input = source;
    for (std::size_t index = 0; index < history_.steps.size(); ++index) {
      const std::string output =
          index + 1 == history_.steps.size() ? name_ : fmt::format("step-{}.kinglet", index + 1);
      add({history_.steps[index].command, input, "-o", output}, history_.steps[index].options);
      input = output;
    }
    if (const auto& other = found_.reference_sitting; other && (other->bits == "f32" || other->bits == "8")) {
      add({"eval", "instructions", source, "--bits", other->bits, "--data",
           file_name(arguments_.exam_file.value_or("")), "--max-tokens",
           std::to_string(arguments_.answer_tokens)},
          {"--replies", file_name(arguments_.reference_replies.value_or(""))});
    }
    add({"card", name_}, card_options(source));
    const bool has_blanks =
        std::ranges::any_of(std::array{" SOURCE", " DATA", " TEACHER", " TEMPLATE"},
                            [&](const char* blank) { return lines.find(blank) != std::string::npos; });
    return fmt::format(
        "```sh\n{}```\n\n{}Another CPU may round a few weights otherwise.\n", lines,
        has_blanks ? "A word in capitals stands for a file or a model of the maker's own. " : "");
  }

  const Arguments& arguments_;
  const runtime::Engine& engine_;
  const format::History& history_;
  const Findings& found_;
  std::string name_;
  std::string source_;
};

}  // namespace

std::string card_text(const Arguments& arguments, const Model& model, const Findings& findings) {
  return Card(arguments, model, findings).text();
}

}  // namespace kinglet::cli
