#include "quantize/import/source_model.h"

#include "base/cores.h"
#include "base/progress.h"
#include "base/sampling_options.h"
#include "format/gguf/model.h"
#include "models/architectures.h"
#include "quantize/allocation/default_size.h"
#include "quantize/import/checkpoint_hash.h"
#include "quantize/import/mergeable.h"
#include "runtime/access.h"
#include "tensor/cpu_path.h"
#include "text/tokenizer/import/folder_tokenizer.h"
#include "text/tokenizer/import/gguf_vocabulary.h"

namespace kinglet::quantize {
namespace {

// A model is still useful if Kinglet cannot parse its own chat template, so only Chat reports that error.
std::optional<text::ChatTemplate> usable_template(const format::ModelFolder& folder,
                                                  const PackOptions& options) {
  if (options.chat_template) {
    text::ChatTemplate given(*options.chat_template, folder.special_tokens);
    given.check_renders_messages();
    return given;
  }
  if (!folder.chat_template) return std::nullopt;
  auto parsed = guarded([&] { return text::ChatTemplate(*folder.chat_template, folder.special_tokens); });
  return parsed ? std::optional(*std::move(parsed)) : std::nullopt;
}

std::vector<Token> end_tokens_of(const format::ModelFolder& folder, const text::Tokenizer& tokenizer) {
  std::vector<Token> tokens = folder.end_tokens;
  const auto named = folder.special_tokens.find("eos_token");
  const std::optional<Token> eos =
      named == folder.special_tokens.end() ? std::nullopt : tokenizer.find(named->second);
  if (eos && std::ranges::count(tokens, *eos) == 0) tokens.push_back(*eos);
  return tokens;
}

std::shared_ptr<runtime::Engine> open_if_packed(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return nullptr;
  const Model model = unwrap(Model::open(path, {.threads = 1}));
  if (model.info().bits != "8" && model.info().bits != "f32") {
    fail(ErrorCode::kInvalidArgument,
         "{} is quantized already, and requantizing would add to its errors. Start from its Hugging Face "
         "folder, or from 8 bits or f32.",
         path.string());
  }
  unwrap(model.verify());
  return runtime::Access::engine(model);
}

format::ModelFolder as_folder(const format::ModelDescription& description) {
  format::ModelFolder folder;
  folder.config = description.config;
  folder.chat_template = description.chat_template;
  folder.special_tokens = description.special_tokens;
  folder.end_tokens = description.end_tokens;
  folder.sampling = description.sampling;
  return folder;
}

// The path to show in error messages: `file` inside a folder, or else `path` itself.
std::string display_path(const std::filesystem::path& path, const char* file) {
  std::error_code ignored;
  return (std::filesystem::is_directory(path, ignored) ? path / file : path).string();
}

}  // namespace

format::ModelFolder SourceModel::read_description(const std::filesystem::path& path) const {
  if (gguf_) return format::gguf::read_metadata(*gguf_);
  return packed_ ? as_folder(packed_->description()) : format::read_model_folder(path);
}

SourceWeights SourceModel::open_source(const std::filesystem::path& path) const {
  if (gguf_) return {gguf_->name(), format::gguf::tensors_of(*gguf_, graph_.head_size()), graph_};
  return packed_ ? SourceWeights(*packed_) : SourceWeights(path, graph_);
}

std::vector<std::byte> SourceModel::read_tokenizer(const std::filesystem::path& path) {
  if (packed_) {
    const Bytes compiled = packed_->file().checked(format::kTokenizerSection);
    return {compiled.begin(), compiled.end()};
  }
  if (gguf_) return text::compile_gguf_tokenizer(*gguf_);
  return text::compile_folder_tokenizer(path, std::exchange(folder_.tokenizer, {}));
}

SourceModel::SourceModel(const std::filesystem::path& path, const PackOptions& options)
    : gguf_(format::gguf::is_gguf(path) ? std::make_unique<format::gguf::File>(path) : nullptr),
      packed_(gguf_ ? nullptr : open_if_packed(path)),
      folder_(read_description(path)),
      graph_(models::build_graph(models::Config(folder_.config, display_path(path, "config.json")))),
      source_(open_source(path)),
      workers_(options.threads > 0 ? options.threads : std::min(fast_cores().count, kMaxThreads)),
      job_{tensor::choose_path(""), graph_, source_, workers_} {
  const format::ModelFolder& folder = folder_;
  const std::string tokenizer_name = display_path(path, "tokenizer.json");
  tokenizer_ = read_tokenizer(path);
  const text::Tokenizer tokenizer(tokenizer_);
  const std::optional<text::ChatTemplate> chat_template = usable_template(folder, options);
  windows_ = calibration_windows(tokenizer, chat_template ? &*chat_template : nullptr, window_tokens());
  held_out_ =
      quantize::held_out_windows(tokenizer, chat_template ? &*chat_template : nullptr, window_tokens());
  for (const Windows* windows : {&windows_, &held_out_}) {
    for (const std::vector<Token>& window : *windows) {
      if (std::ranges::max(window) < graph_.vocabulary()) continue;
      fail(ErrorCode::kDamaged, "{} gives the id {}, but vocab_size is {}. It belongs to another model.",
           tokenizer_name, std::ranges::max(window), graph_.vocabulary());
    }
  }

  description_.score = source_.read_score();
  const auto allow_cancelling = [&] { report_progress(options.progress, 0, "packing"); };
  description_.checkpoint = packed_ ? packed_->info().checkpoint : checkpoint_hash(job_, allow_cancelling);
  if (options.merge_adapter) {
    source_.merge(read_adapter_to_merge(*options.merge_adapter, job_, description_.checkpoint));
    description_.checkpoint = checkpoint_hash(job_, allow_cancelling);
  }
  description_.history = packed_ ? packed_->description().history
                                 : format::History{folder.hub_name, folder.revision, folder.license, {}};
  if (gguf_) description_.history.source_bits = effective_bits(*gguf_);
  description_.config = folder.config;
  description_.end_tokens = end_tokens_of(folder, tokenizer);
  description_.sampling = with_defaults(options.sampling, folder.sampling);
  description_.special_tokens = folder.special_tokens;
  description_.chat_template = options.chat_template ? options.chat_template : folder.chat_template;
}

std::uint64_t SourceModel::packed_identity() const { return packed_ ? packed_->file().fingerprint() : 0; }

}  // namespace kinglet::quantize
