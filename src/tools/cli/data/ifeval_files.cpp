#include "tools/cli/data/ifeval_files.h"

#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/json_value.h"
#include "base/spread.h"
#include "base/stopwatch.h"
#include "format/hub_file.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "tools/cli/data/json_lines.h"
#include "tools/cli/data/messages_file.h"
#include "tools/cli/data/text_input.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/eval/ifeval/generate.h"

namespace kinglet::cli {
namespace {

constexpr std::size_t kMaxReplyBytes = 200'000;
constexpr double kReplySaveSeconds = 30;

void add_task(const Json& record, const std::string& name, IfevalDataset& exam) {
  const Json& types = format::field(record, "instruction_id_list");
  const Json& arguments = format::field(record, "kwargs");
  if (!types.is_array() || !arguments.is_array() || types.size() != arguments.size()) {
    fail(ErrorCode::kInvalidArgument,
         R"({} needs a "prompt", and "instruction_id_list" and "kwargs" of one length, as in IFEval)", name);
  }
  eval::Task task = {text_field(record, "prompt", name), {}};
  for (std::size_t index = 0; index < types.size(); ++index) {
    if (!types[index].is_string()) format::fail_field(name, "each instruction id", "a string", types[index]);
    const std::string type = lower_case(types[index].get<std::string>());
    if (eval::Rule rule = about(name, [&] { return eval::make_rule(type, arguments[index]); })) {
      task.rules.push_back(std::move(rule));
    } else {
      ++exam.left_out[type];
    }
  }
  if (!task.rules.empty()) exam.tasks.push_back(std::move(task));
}

class Replies {
 public:
  // With a model, the file's replies must come from it. Without one, they may come from any model.
  Replies(std::optional<std::string> file, const Model* model, int max_tokens)
      : file_(std::move(file)), limit_(fmt::format("/{}", max_tokens)) {
    if (model != nullptr) {
      author_ = fmt::format("{:016x}{}", runtime::Access::engine(*model)->file().identity(), limit_);
      bits_ = model->info().bits;
    }
    if (!file_ || (!author_.empty() && !is_file(*file_))) return;
    for_each_json_line(read_text_file(*file_, LineEnds::kUnix), *file_,
                       [this](const Json& line, const std::string& name) { read(line, name); });
  }

  void save() const {
    std::string lines;
    for (const auto& [prompt, reply] : texts)
      lines +=
          Json{{"prompt", prompt}, {"response", reply}, {"model", author_}, {"bits", bits_}}.dump() + "\n";
    if (file_) write_file(*file_, lines);
  }

  const std::string& bits() const { return bits_; }

  std::map<std::string, std::string> texts;  // by prompt

 private:
  void read(const Json& line, const std::string& name) {
    if (!author_.empty() && format::field(line, "model") != author_)
      fail(ErrorCode::kInvalidArgument,
           "{} is not from this model with this --max-tokens. Name another file for its replies.", name);
    const std::string& reply = texts[text_field(line, "prompt", name)] = text_field(line, "response", name);
    if (reply.size() > kMaxReplyBytes)
      fail(ErrorCode::kInvalidArgument, "{} has a reply of over {} bytes", name, with_commas(kMaxReplyBytes));
    if (!format::field(line, "bits").is_string()) return;  // written by another program
    bits_ = line["bits"];
    if (!text_field(line, "model", name).ends_with(limit_))
      fail(ErrorCode::kInvalidArgument, "{} was written with another --max-tokens, so it cannot be compared",
           name);
  }

  std::optional<std::string> file_;
  std::string limit_;
  std::string author_;  // the model's identity and --max-tokens
  std::string bits_;
};

void write_replies(const Model& model, const std::vector<std::string>& prompts, int max_tokens,
                   Replies& replies) {
  replies.save();  // fails early if the file is not writable
  const CatchInterrupts catching;
  ProgressBar bar("Answering");
  Stopwatch saved;
  std::size_t done = 0;
  const auto take = [&](std::size_t prompt, std::string_view reply) {
    replies.texts[prompts[prompt]] = reply;
    ++done;
  };
  eval::answer(model, prompts, max_tokens, take, [&] {
    bar.show(static_cast<double>(done) / static_cast<double>(prompts.size()));
    const bool is_interrupted = interrupted();
    if (is_interrupted || done == prompts.size() || saved.seconds() > kReplySaveSeconds) {
      replies.save();
      saved = {};
    }
    if (is_interrupted) fail_if_interrupted();
  });
}

}  // namespace

IfevalDataset read_ifeval(const std::vector<std::string>& paths, std::size_t most) {
  IfevalDataset exam;
  for (const std::string& path : paths) {
    for_each_json_line(read_text_file(path, LineEnds::kUnix), path,
                       [&](const Json& record, const std::string& name) { add_task(record, name, exam); });
  }
  if (exam.tasks.empty())
    fail(ErrorCode::kInvalidArgument, "{} has no prompt with a rule that can be checked", paths.front());
  exam.tasks = evenly_spread(std::move(exam.tasks), most);
  return exam;
}

IfevalResult sit(const IfevalDataset& exam, const Model* model, const std::optional<std::string>& file,
                 int max_tokens) {
  Replies replies(file, model, max_tokens);
  std::vector<std::string> lacking;
  std::set<std::string_view> seen;
  for (const eval::Task& task : exam.tasks) {
    if (!replies.texts.contains(task.prompt) && seen.insert(task.prompt).second)
      lacking.push_back(task.prompt);
  }
  if (!lacking.empty()) {
    if (model == nullptr)
      fail(ErrorCode::kInvalidArgument, "{} lacks replies to {} of the prompts, such as {}",
           file.value_or(""), lacking.size(), format::brief(lacking.front()));
    write_replies(*model, lacking, max_tokens, replies);
  }
  IfevalResult sitting = {{}, replies.bits()};
  for (const eval::Task& task : exam.tasks)
    sitting.marks.push_back(eval::mark(task, replies.texts[task.prompt]));
  return sitting;
}

}  // namespace kinglet::cli
