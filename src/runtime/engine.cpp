#include "runtime/engine.h"

#include <algorithm>

#include "base/budget.h"
#include "base/error.h"
#include "base/sampling_options.h"
#include "cache/kv/profile.h"
#include "models/architectures.h"
#include "runtime/open_adapter.h"
#include "runtime/open_draft.h"
#include "runtime/sequence.h"
#include "tensor/cpu_path.h"
#include "text/chat/template_markers.h"

namespace kinglet::runtime {
namespace {

// The graph, the directory, the tokenizer's patterns and the threads' stacks.
constexpr std::uint64_t kBookkeepingBytes = 2'000'000;

// The minimum budget allows for a template's default system prompt, so that a chat does not then need more.
constexpr int kShortSystemPrompt = 64;

// A mapping costs nothing until it is read, so only a file that must be copied is refused this early.
std::shared_ptr<const Pages> map_within_budget(std::uint64_t memory, const InputFile& file,
                                               std::uint64_t offset, std::uint64_t length) {
  if (!Pages::can_map(offset))
    require_memory(limit_from(memory), length, "even the weights of " + file.name());
  return std::make_shared<Pages>(file, offset, length);
}

text::Tokenizer read_tokenizer(const format::Container& file, const vocabulary::LoadedPack* vocabulary) {
  const Bytes compiled =
      vocabulary != nullptr ? vocabulary->tokenizer : file.checked(format::kTokenizerSection);
  return with_error_prefix(file.name(), [&] { return text::Tokenizer(compiled); });
}

ModelInfo describe(const format::ModelDescription& description, const graph::Graph& graph,
                   const vocabulary::LoadedPack* vocabulary, const kernels::Kernels& cpu_path,
                   std::uint64_t file_bytes) {
  ModelInfo info;
  info.kernels = cpu_path.name;
  info.file_bytes = file_bytes;
  info.architecture = graph.architecture;
  info.checkpoint = description.checkpoint;
  info.bits = description.bits;
  info.parameters = graph.parameters();
  info.layers = graph.layer_count();
  info.vocabulary = graph.vocabulary() + (vocabulary != nullptr ? vocabulary->extension.size() : 0);
  info.trained_context = graph.trained_context;
  info.has_chat_template = description.chat_template.has_value();
  info.end_tokens = description.end_tokens;
  info.sampling = to_sampling(description.sampling);
  info.packing_kl = description.kl;
  return info;
}

// An app that asks for more threads than there are fast cores wants the little ones too.
Workers start_workers(const ModelInfo& info, const ModelOptions& options, const FastCores& cores) {
  const int count = std::max(info.threads, info.prompt_threads);
  return Workers(count, options.host_threads, count <= cores.count ? cores.cpus : std::vector<int>());
}

}  // namespace

graph::Weights read_weights(const format::Container& file, const graph::Graph& graph) {
  graph::Weights weights;
  for (const graph::WeightSpec& spec : graph.weights) {
    graph::Weight& weight = weights.emplace_back();
    if (spec.is_matrix()) {
      weight.matrix =
          format::read_matrix(file, spec.name, graph.weights[spec.leader].name, spec.rows, spec.columns);
    } else {
      weight.vector = format::read_floats(file, spec.name, spec.columns);
    }
  }
  return weights;
}

Engine::Engine(const InputFile& file, std::uint64_t offset, std::uint64_t length, const ModelOptions& options)
    : Engine(map_within_budget(options.memory, file, offset, length), file.name(), options) {}

Engine::Engine(const Engine& original, int threads)
    : Engine(original.pages_, original.file_.name(),
             {.threads = threads, .kernels = original.cpu_path_.name}) {
  is_verified_ = original.is_verified_.load();
}

Engine::Engine(std::shared_ptr<const Pages> pages, const std::string& name, const ModelOptions& options)
    : cpu_path_(tensor::choose_path(options.kernels)),
      pages_(std::move(pages)),
      file_(pages_->bytes(), name, format::kModelFile),
      description_(format::read_description(file_)),
      graph_(models::build_graph(models::Config(description_.config, name))),
      weights_(read_weights(file_, graph_)),
      vocabulary_(options.vocabulary.empty()
                      ? nullptr
                      : vocabulary::LoadedPack::open(options.vocabulary, description_.checkpoint,
                                                     file_.checked(format::kTokenizerSection), cpu_path_,
                                                     graph_, weights_)),
      tokenizer_(read_tokenizer(file_, vocabulary())),
      cores_(fast_cores()),
      info_(describe(description_, graph_, vocabulary(), cpu_path_, pages_->bytes().size())),
      settings_{choose_settings(options)},
      workers_(start_workers(info_, options, cores_)),
      executor_(cpu_path_, graph_, workers_, {.capacity = kPassRows, .floats = graph::any_floats(weights_)}),
      verification_memory_(sizeof(float) * speculative::kMaxRows *
                           (info_.vocabulary + tensor::stride_for(graph_.hidden_size()))),
      pass_costs_(cpu_path_),
      sampler_scratch_(std::make_shared<Sampler::Scratch>(info_.vocabulary)),
      pool_(limit_from(options.memory), model_memory().mapped + model_memory().dirty,
            info_.vocabulary * sizeof(float)) {
  for (int layer = 0; layer < graph_.layer_count(); ++layer) {
    const std::size_t floats = cache::KeyProfile::floats(graph_.layers[layer].attention);
    key_profiles_.push_back(
        floats > 0 ? format::read_floats(file_, format::key_profile_section(layer), floats) : nullptr);
  }
  for (Token token = 0; token < tokenizer_.size(); ++token)
    longest_token_ = std::max(longest_token_, tokenizer_.bytes(token).size());
  const std::optional<Token> open = tokenizer_.find("<think>");
  const std::optional<Token> close = open ? tokenizer_.find("</think>") : std::nullopt;
  if (open && close && std::max(*open, *close) < graph_.vocabulary()) thinking_tokens_ = {*open, *close};
  apply_template_markers();
  rows_.reserve(kPassRows);
}

void Engine::apply_template_markers() {
  text::TemplateMarkers markers = text::find_template_markers(description_, tokenizer_);
  tokenizer_.set_roles(markers.control, markers.hidden);
  for (const Token token : markers.turn_ends) {
    if (!is_end(token)) info_.end_tokens.push_back(token);
  }
  turn_end_texts_ = std::move(markers.turn_end_texts);
}

// Also records the choice in `info_`.
Settings Engine::choose_settings(const ModelOptions& options) {
  check_thread_count(options.threads);
  check_thread_count(options.prompt_threads);
  const bool is_explicit = options.threads > 0 || options.prompt_threads > 0 || options.host_threads;
  std::optional<Settings> tuned;
  if (!is_explicit && !options.profile.empty()) tuned = read_profile(options.profile, profile_key());
  Settings settings = tuned.value_or(default_settings(cores_.count));
  if (options.threads > 0) settings.decoding.threads = settings.prompt.threads = options.threads;
  if (options.prompt_threads > 0) settings.prompt.threads = options.prompt_threads;
  info_.tuned = tuned.has_value();
  info_.threads = settings.decoding.threads;
  info_.prompt_threads = settings.prompt.threads;
  return settings;
}

// The key lists the usable CPUs: settings tuned on a background job's little cores do not suit the others.
ProfileKey Engine::profile_key() const {
  std::string model =
      fmt::format("{} {} {} {} on", info_.checkpoint, info_.bits, info_.file_bytes, info_.kernels);
  for (const Cluster& cluster : clusters()) {
    for (const int cpu : cluster.cpus) model += fmt::format(" {}", cpu);
  }
  return {describe_processor(), model};
}

void Engine::apply_settings(const Settings& settings) {
  const ExclusiveLock engine_lock = lock_exclusive();
  const auto known = std::ranges::find(settings_, settings);
  if (known == settings_.end()) return settings_.push_back(settings);
  settings_.splice(settings_.end(), settings_, known);
}

Engine::ExclusiveLock Engine::lock_exclusive() {
  ExclusiveLock engine_lock(pass_mutex_);
  workers_.set_cpus(settings().prompt.cpus);  // since its holder may use all of them
  return engine_lock;
}

void Engine::throttle(FunctionRef<bool()> stop) const {
  sleep_until([&] { return stop && stop() ? RateLimiter::Time() : counters_.throttled_until(); });
}

const text::grammar::TokenIndex& Engine::token_index() const {
  const std::lock_guard lock(token_index_mutex_);
  if (!token_index_) token_index_.emplace(tokenizer_, info_.vocabulary);
  return *token_index_;
}

MemoryUse Engine::model_memory() const {
  const std::uint64_t length = pages_->bytes().size();
  const std::uint64_t mapped = pages_->is_file() ? length : 0;
  return {mapped, length - mapped + executor_.bytes() + verification_bytes() +
                      Sampler::Scratch::bytes(info_.vocabulary) + sizeof(float) * info_.vocabulary +
                      text::grammar::TokenIndex::bytes(info_.vocabulary) +
                      (vocabulary_ ? vocabulary_->bytes : 0) + kBookkeepingBytes};
}

MemoryUse Engine::estimate_memory(const SessionOptions& options) {
  MemoryUse use = model_memory();
  check_draft_options(*this, options.draft);
  use.mapped += draft_file_memory(options.draft).mapped;
  use.dirty += draft_file_memory(options.draft).dirty + bytes_of(options.adapters);
  const std::uint64_t fixed_bytes = use.mapped + use.dirty;
  const std::uint64_t limit = pool_.limit();
  const std::uint64_t spare_logits = sizeof(float) * (MemoryPool::kSpareLogits - 1) * info_.vocabulary;
  const std::uint64_t available = limit - std::min(limit, fixed_bytes + spare_logits);
  const std::uint64_t session = SequenceShape(*this, options, available).bytes_alone(available);
  use.dirty += session + std::min(spare_logits, limit - std::min(limit, fixed_bytes + session));
  // Opening does not know a session's options, so the minimum must also cover the default ones.
  for (const SessionOptions& each : {options, SessionOptions()}) {
    SequenceShape smallest(*this, each, 0);
    if (each.cache_budget == 0)
      smallest.pin_system_prompt(
          std::min(kShortSystemPrompt, smallest.config.max_sinks() - smallest.virtual_tokens));
    use.least = std::max(use.least,
                         fixed_bytes + (each.cache_budget > 0 ? spare_logits : 0) + smallest.bytes_alone(0));
  }
  return use;
}

void Engine::set_memory(std::uint64_t bytes) {
  pool_.set_limit(limit_from(bytes), estimate_memory({}).least);
}

void Engine::free_scratch() {
  pass_mutex_.run_or_defer();
  pool_.free_scratch();
}

cache::CacheConfig Engine::cache_config(std::shared_ptr<const CachePolicy> policy, int context) {
  return {
      &cpu_path_, &graph_, key_profiles_, &workers_, std::move(policy), context, &counters_.current().cache};
}

void Engine::require_full_logits(std::string_view purpose) const {
  if (graph_.is_classifier)
    fail(ErrorCode::kUnsupported, "{} needs a model that writes text, but {} is a reward model", purpose,
         file_.name());
  if (vocabulary_ && vocabulary_->is_input_only) {
    fail(ErrorCode::kUnsupported,
         "{} cannot use an input-only vocabulary pack, whose tokens are never predicted. Leave the pack out.",
         purpose);
  }
}

std::uint64_t Engine::identity() const {
  return file_.fingerprint() ^ (vocabulary_ ? vocabulary_->identity : 0);
}

std::uint64_t Engine::tokenizer_identity() const {
  return file_.section(format::kTokenizerSection).checksum ^ (vocabulary_ ? vocabulary_->token_checksum : 0);
}

void Engine::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= info_.vocabulary) {
      fail(ErrorCode::kInvalidArgument, "token {} is outside the model's vocabulary of {}", token,
           with_commas(info_.vocabulary));
    }
  }
}

Engine::PassLock::PassLock(Engine& engine, Phase phase)
    : engine_(engine), lock_(engine.pass_mutex_), phase_(phase) {
  const std::thread::id last = std::exchange(engine.last_thread_, std::this_thread::get_id());
  // A decoding thread may be between two tokens, and so not waiting yet.
  contended_ = engine.pass_mutex_.has_waiters() || (last != std::thread::id() && last != engine.last_thread_);
  engine.rows_.clear();
}

Engine::PassLock::~PassLock() {
  engine_.counters_.end_pass(phase_, began_, RateLimiter::Clock::now(), threads_);
}

bool Engine::verify_once(FunctionRef<bool()> stop) {
  constexpr std::size_t kSectionsBetweenStops = 32;
  while (!is_verified_ && !unverified_.empty()) {
    if (stop && stop()) return false;
    const auto sections = std::span(unverified_).first(std::min(unverified_.size(), kSectionsBetweenStops));
    workers_.parallel_for(static_cast<int>(sections.size()), workers_.count(),
                          [&](int index, int /*worker*/) {
                            if (!file_.is_intact(sections[index].name))
                              file_.fail_damaged(fmt::format("{} fails its checksum", sections[index].name));
                          });
    unverified_.erase(unverified_.begin(), unverified_.begin() + std::ssize(sections));
  }
  is_verified_ = true;
  return true;
}

bool Engine::PassLock::run(FunctionRef<bool()> stop, LayerRange layers) {
  if (!engine_.verify_once(stop)) return false;
  const Settings& settings = engine_.settings();
  const Placement& placement =
      engine_.rows_.size() <= kernels::kStreamedTokens ? settings.decoding : settings.prompt;
  const ScopedAffinity affinity(placement.cpus);
  engine_.workers_.set_cpus(placement.cpus);
  threads_ = placement.threads;
  const bool finished = engine_.executor_.run(
      engine_.weights_, {.rows = engine_.rows_,
                         .first_layer = layers.first,
                         .end_layer = layers.end > 0 ? layers.end : engine_.info_.layers,
                         .threads = threads_,
                         .stop = stop,
                         .traffic = &engine_.counters_.current()});
  engine_.rows_.clear();
  return finished;
}

std::span<float> Engine::PassLock::verification_logits(int row) const {
  const std::size_t count = engine_.info_.vocabulary;
  return {engine_.verification_memory_.as<float>() + row * count, count};
}

float* Engine::PassLock::verification_state(int row) const {
  return verification_logits(speculative::kMaxRows).data() +
         row * tensor::stride_for(engine_.graph_.hidden_size());
}

}  // namespace kinglet::runtime
