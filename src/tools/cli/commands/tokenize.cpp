// `kinglet tokenize`: prints the token ids of a text.
#include <fmt/ranges.h>

#include "base/error.h"
#include "format/hub_file.h"
#include "format/model_folder.h"
#include "text/tokenizer/import/tokenizer_compiler.h"
#include "text/tokenizer/tokenizer.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/models/folder_files.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

// Loads a folder's tokenizer directly: packing would download and calibrate the weights for nothing.
std::vector<Token> tokenize(const ModelRequest& request, std::string_view input) {
  // A vocabulary pack is checked against the model's weights, so it needs the whole model.
  const std::optional<std::filesystem::path> folder =
      request.options.vocabulary.empty() ? source_folder(request.name, Needs::kTokenizer) : std::nullopt;
  if (!folder) return unwrap(open_model(request).tokenize(input));
  if (format::gguf::is_gguf(*folder))
    return text::Tokenizer(text::compile_gguf_tokenizer(format::gguf::File(*folder))).encode(input);
  const std::string source = format::read_text(*folder / kTokenizerFile, format::kMaxTokenizerBytes);
  return text::Tokenizer(text::compile_folder_tokenizer(*folder, source)).encode(input);
}

}  // namespace

int run_tokenize(const Arguments& arguments) {
  const std::vector<Token> ids = tokenize(arguments.model, read_text(arguments.input, LineEnds::kKeep));
  if (arguments.json) {
    Report().add("ids", ids).print(true);
  } else {
    print(fmt::format("{}\n", fmt::join(ids, " ")));
  }
  return 0;
}

}  // namespace kinglet::cli
